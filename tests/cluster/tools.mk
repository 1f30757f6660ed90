# The programs of the test cluster, unpacked under $(TOOLS). Nothing is installed system-wide.
# A group that cannot be had is reported and tried again next time; its tests say what is missing.

TOOLS := .tools
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

KUBERNETES := 1.34
PACKAGES_control := argo-cli etcd kubernetes-server=$(KUBERNETES)
PACKAGES_node := coredns kubernetes-client=$(KUBERNETES) kubernetes-node=$(KUBERNETES) minio-server
PACKAGES_python := python=3.11
PACKAGES_torch := python=3.11 numpy pytorch-cpu
PACKAGES_mysql := mysql-server=9
PACKAGES_metadata := ml-metadata==1.17.1
PACKAGES_debian := bash-static busybox-static containerd containernetworking-plugins runc \
	$(if $(shell PATH="$$PATH:/usr/sbin:/sbin" command -v ip),,iproute2 libbpf1 libbsd0 libcap2 libelf1 libmd0 libmnl0)

.PHONY: tools test-tools node-tools backend-tools
tools: $(TOOLS)/control.stamp
# Tests with no node also use kubectl and busybox.
test-tools: tools $(TOOLS)/node.stamp $(TOOLS)/debian.stamp
node-tools: tools $(foreach group,node python torch debian,$(TOOLS)/$(group).stamp)
backend-tools: node-tools $(TOOLS)/mysql.stamp $(TOOLS)/metadata.stamp

# MySQL takes longer to make its first tables than to start, so each node gets a copy of them.
SETUP_mysql = && $(TOOLS)/mysql/bin/mysqld --no-defaults --initialize-insecure \
	--datadir="$(abspath $(TOOLS)/mysql/empty)" --innodb-redo-log-capacity=8M \
	--log-error="$(abspath $(TOOLS)/mysql/initialize.log)"

$(TOOLS)/%.stamp:
ifeq ($(CONDA),)
	@echo "Not installed: $(PACKAGES_$*). None of micromamba, mamba and conda is on PATH."
else
	@echo "Installing $(PACKAGES_$*) in $(TOOLS)/$*"
	@rm -rf $(TOOLS)/$* && mkdir -p $(TOOLS)
	@$(CONDA) create --quiet --yes --prefix "$(abspath $(TOOLS)/$*)" \
		--override-channels --channel conda-forge $(PACKAGES_$*) > /dev/null \
		$(SETUP_$*) && touch $@ || echo "Not installed: $(PACKAGES_$*). $(notdir $(CONDA)) failed."
endif

# ML Metadata has no build for Python 3.12 or later, so it gets the node's Python.
$(TOOLS)/metadata.stamp: $(TOOLS)/python.stamp | $(UV)
	@echo "Installing $(PACKAGES_metadata) in $(TOOLS)/metadata"
	@$(UV) venv --quiet --clear --python $(TOOLS)/python/bin/python3 $(TOOLS)/metadata \
		&& $(UV) pip install --quiet --python $(TOOLS)/metadata $(PACKAGES_metadata) \
		&& touch $@ || echo "Not installed: $(PACKAGES_metadata). uv failed."

# apt gets package lists of its own, which needs no root and works where the system's are empty.
APT_STATE = $(abspath $(TOOLS)/apt)
APT = apt-get -qq -o Dir::State::Lists="$(APT_STATE)/lists" -o Dir::Cache="$(APT_STATE)" \
	-o APT::Sandbox::User="$$(id -un)"

$(TOOLS)/debian.stamp:
	@echo "Unpacking $(strip $(PACKAGES_debian)) in $(TOOLS)/debian"
	@rm -rf $(TOOLS)/debian "$(APT_STATE)" && mkdir -p "$(APT_STATE)/lists/partial"
	@(cd "$(APT_STATE)" && { $(APT) update; $(APT) download $(PACKAGES_debian); } \
		&& for package in *.deb; do dpkg -x "$$package" ../debian || exit; done) \
		&& touch $@ || echo "Not unpacked: $(strip $(PACKAGES_debian)). They come from apt-get."
	@rm -rf "$(APT_STATE)"
