"""Kubeconfigs as people have them. Where kubectl is installed, it must see the same user."""

from __future__ import annotations

import base64
import json
import os
import ssl
import subprocess

import pytest
import yaml

from kfp_resources.errors import Forbidden, ResourceError
from kfp_resources.kube import connect, transports
from kfp_resources.kube.api import PODS, Resource
from tests.cluster import proxies
from tests.cluster.harness.programs import installed, tool

REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", "", False)
PLUGIN_API = "client.authentication.k8s.io/v1"
# Only our proxies know this host. The API server's certificate is for another name.
HIDDEN = {"server": "https://cluster.invalid:6443", "tls-server-name": "kubernetes.default.svc"}


def user_of(api):
    return api.call("create", REVIEWS, body=REVIEWS.manifest({}))["status"]["userInfo"]


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


class Home:
    """A folder with a kubeconfig, which is not the working directory."""

    def __init__(self, api, folder, monkeypatch):
        self.api, self.folder, self.monkeypatch = api, folder, monkeypatch
        for name in ("https_proxy", "http_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv("HOME", str(folder))

    def config(self, cluster=None, user=None):
        config = json.loads(self.api.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= cluster or {}
        if user is not None:
            config["users"][0]["user"] = user
        return config

    def write(self, cluster=None, user=None):
        self.write_files(self.config(cluster, user))

    def write_files(self, *configs):
        paths = [self.folder / f"config-{number}" for number in range(len(configs))]
        for path, config in zip(paths, configs, strict=True):
            path.write_bytes(config if isinstance(config, bytes) else yaml.dump(config).encode())
        self.monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    def plugin(self, script, **fields):
        (self.folder / "login").write_text(f"#!/bin/sh\ncd {self.folder}\n{script}\n")
        (self.folder / "login").chmod(0o700)
        plugin = {"apiVersion": PLUGIN_API, "command": "./login", "interactiveMode": "Never"}
        return {"exec": plugin | fields}

    def grant(self, **status):
        credential = {"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": status}
        (self.folder / "granted").write_text(json.dumps(credential))

    def certificate(self, name, *options):
        """Makes a certificate for 127.0.0.1 with no key identifiers, as older clusters have."""
        path = self.folder / f"{name}.crt"
        (self.folder / "empty.cnf").write_text("")
        command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-out", path]
        command += ["-config", self.folder / "empty.cnf", "-keyout", path.with_suffix(".key")]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", *options]
        for extension in ("subjectAltName=IP:127.0.0.1", "authorityKeyIdentifier=none"):
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)
        return path

    def whoami(self):
        return user_of(connect())


@pytest.fixture
def home(api, tmp_path, monkeypatch):
    return Home(api, tmp_path, monkeypatch)


@pytest.fixture(params=["ours", "kubectl"])
def whoami(request, home):
    """Gives the user whom the API server sees."""
    if request.param == "ours":
        return home.whoami
    installed("node")

    def ask_kubectl():
        path = REVIEWS.path("", "")
        command = [tool("node", "kubectl"), "create", "--raw", path, "-f", "-"]
        body = json.dumps(REVIEWS.manifest({}))
        done = subprocess.run(command, input=body, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["status"]["userInfo"]

    return ask_kubectl


class TestFiles:
    def test_the_first_file_to_give_a_value_wins(self, home, whoami):
        first = home.config()
        del first["current-context"]
        other = home.config({"server": "https://127.0.0.1:1"}, {"token": "wrong"})
        chooser = {"current-context": "test", "users": None}
        home.write_files(b"", first, chooser, other | {"current-context": "absent"})

        assert whoami()["username"] == "admin"

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_file_from_windows(self, home, whoami, encoding):
        home.write_files(yaml.dump(home.config(), line_break="\r\n").encode(encoding))

        assert whoami()["username"] == "admin"

    def test_paths_start_at_the_file(self, home, whoami, api):
        (home.folder / "ca").write_bytes(api.certificate.read_bytes())
        (home.folder / "token").write_text(f"{api.token}\n")
        home.write({"certificate-authority": "ca"}, {"tokenFile": "token", "token": "stale"})

        assert whoami()["username"] == "admin"

    @pytest.mark.parametrize(
        ("cluster", "user", "cause"),
        [
            ({"server": ""}, None, "no server for the cluster 'test'"),
            ({"certificate-authority": "gone"}, None, "No such file or directory: .*gone"),
            ({"certificate-authority-data": "abc"}, None, "authority-data is not base64"),
            ({"certificate-authority-data": "abcd"}, None, "not a PEM certificate"),
            ({"proxy-url": "ftp://127.0.0.1:1"}, None, "scheme is ftp"),
            (None, {"client-certificate-data": "abcd"}, "not a PEM pair"),
            (None, {"tokenFile": "gone"}, "No such file or directory: .*gone"),
            (None, {"token": "sec\nret"}, "its token is empty, or has a line break"),
            (None, {"auth-provider": {"name": "other"}}, "auth-provider other gave no token"),
        ],
    )
    def test_a_bad_setting_is_named(self, home, cluster, user, cause):
        home.write(cluster, user)

        with pytest.raises(ResourceError, match=f"cannot use the kubeconfig .*{cause}"):
            connect()


class TestRoute:
    @pytest.mark.parametrize("where", ["proxy-url", "HTTPS_PROXY", "https_proxy"])
    def test_a_proxy_with_a_password(self, home, whoami, api, where):
        with proxies.serving(proxies.Tunnel, api=api) as proxy:
            url = f"http://me:p%40ss@127.0.0.1:{proxy.port}"
            if where == "proxy-url":
                home.monkeypatch.setenv("NO_PROXY", "*")  # It is only for the environment's.
                home.write(HIDDEN | {where: url})
            else:
                home.monkeypatch.setenv(where, url)
                home.write(HIDDEN)

            assert whoami()["username"] == "admin"

        login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
        assert set(proxy.seen) == {("cluster.invalid:6443", login)}

    @pytest.mark.parametrize("scheme", ["https", "socks5"])
    def test_other_kinds_of_proxy(self, home, whoami, api, scheme):
        kind = (proxies.Socks, None) if scheme == "socks5" else (proxies.Tunnel, api.certificate)
        with proxies.serving(*kind, api=api) as proxy:
            home.write(HIDDEN | {"proxy-url": f"{scheme}://127.0.0.1:{proxy.port}"})

            assert whoami()["username"] == "admin"

        assert "cluster.invalid" in str(proxy.seen)

    def test_loopback_needs_no_proxy(self, home, whoami):
        home.monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
        home.write()

        assert whoami()["username"] == "admin"

    def test_a_proxy_that_is_down_is_named_without_its_password(self, home):
        home.write({"proxy-url": "http://me:secret@127.0.0.1:1"})

        with pytest.raises(ResourceError, match=r"proxy http://127.0.0.1:1\): Connection refused"):
            connect()

    def test_the_server_must_have_the_name_that_is_asked_for(self, home):
        home.write({"tls-server-name": "other.invalid"})

        with pytest.raises(ResourceError, match=r"'other\.invalid' doesn't match"):
            connect()

    def test_no_verification(self, home, whoami, recwarn):
        unchecked = {"certificate-authority": "", "insecure-skip-tls-verify": True}
        home.write(unchecked | {"tls-server-name": "other.invalid"})

        assert whoami()["username"] == "admin"
        assert not [each for each in recwarn if "Unverified" in str(each.message)]

    def test_an_older_authority_that_is_no_root(self, home, whoami, api):
        signer = api.certificate
        for name, is_authority in (("authority", "true"), ("server", "false")):
            signed = ["-CA", signer, "-CAkey", signer.with_suffix(".key")]
            signer = home.certificate(
                name, *signed, "-addext", f"basicConstraints=CA:{is_authority}"
            )
        with proxies.gateway(api, tls=signer) as gateway:
            server = f"https://127.0.0.1:{gateway.port}"
            home.write({"server": server, "certificate-authority": "authority.crt"})

            assert whoami()["username"] == "admin"

        trusted = transports.trusting(api.certificate.read_bytes())
        assert not trusted.verify_flags & ssl.VERIFY_X509_STRICT


@pytest.mark.parametrize(
    ("host", "exceptions", "is_direct"),
    [
        ("api.corp.invalid", "", False),
        ("api.corp.invalid", "*", True),
        ("api.corp.invalid", "other, CORP.invalid", True),
        ("api.corp.invalid", "*.corp.invalid", True),
        ("api.corp.invalid", "orp.invalid,", False),
        ("corp.invalid", ".corp.invalid", False),
        ("corp.invalid:6443", "corp.invalid:6443", True),
        ("corp.invalid:6443", "corp.invalid:443", False),
        ("192.0.2.7:6443", "192.0.2.0/24", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7", "192.0.2.128/25,::/0", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("localhost:6443", "", True),
    ],
)
def test_no_proxy(monkeypatch, host, exceptions, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", exceptions)
    monkeypatch.delenv("no_proxy", raising=False)

    assert transports.proxy_for(f"https://{host}") == ("" if is_direct else "proxy.invalid:3128")


class TestUser:
    def test_acting_as_another(self, home, whoami, api):
        other = {"as": "Zoë", "as-groups": ["a", "b"], "as-user-extra": {"x.invalid/k": ["v"]}}
        home.write(user={"token": api.token, **other})

        user = whoami()

        assert (user["username"], user["groups"][:2]) == ("Zoë", ["a", "b"])
        assert user["extra"] == {"x.invalid/k": ["v"]}

    @pytest.mark.parametrize("source", ["kubeconfig", "plugin"])
    def test_a_client_certificate(self, home, whoami, api, source):
        def as_admin(request):
            request.headers["Authorization"] = f"Bearer {api.token}"

        mine = home.certificate("me")
        key = mine.with_suffix(".key")
        home.grant(clientCertificateData=mine.read_text(), clientKeyData=key.read_text())
        user = {"client-certificate-data": encoded(mine), "client-key": "me.key"}
        with proxies.gateway(api, as_admin, client_authority=mine) as gateway:
            server = {"server": f"https://127.0.0.1:{gateway.port}"}
            home.write(server, home.plugin("cat granted") if source == "plugin" else user)

            assert whoami()["username"] == "admin"

    def test_an_oidc_token(self, home, whoami, api):
        account = json.loads(api.kubeconfig_for("default").read_text())["users"][0]["user"]
        issuer = {"client-id": "me", "idp-issuer-url": "https://127.0.0.1:1"}
        settings = {"id-token": account["token"], **issuer}
        home.write(user={"auth-provider": {"name": "oidc", "config": settings}})

        assert whoami()["username"].startswith("system:serviceaccount:default:")

    def test_a_plugin_gets_its_arguments_and_the_clusters_facts(self, home, whoami, api):
        home.grant(token=api.token, expirationTimestamp="2999-01-01T00:00:00.123456789Z")
        script = 'echo "$KUBERNETES_EXEC_INFO" > asked; cat "$1$END"'
        given = {"args": ["gran"], "env": [{"name": "END", "value": "ted"}]}
        home.write(user=home.plugin(script, **given, provideClusterInfo=True))

        assert whoami()["username"] == "admin"
        cluster = {"server": api.server, "certificate-authority-data": encoded(api.certificate)}
        assert (
            cluster.items()
            <= json.loads((home.folder / "asked").read_text())["spec"]["cluster"].items()
        )

    @pytest.mark.parametrize(("expiry", "runs"), [(None, 1), ("2001-01-01T00:00:00+02:00", 3)])
    def test_a_plugin_runs_again_only_after_its_token_expires(self, home, api, expiry, runs):
        home.grant(token=api.token, expirationTimestamp=expiry)
        home.write(user=home.plugin("echo >> runs; cat granted"))

        home.whoami()

        assert (home.folder / "runs").read_text() == "\n" * runs

    def test_or_after_it_is_refused(self, home, api):
        home.grant(token="withdrawn")
        home.write(user=home.plugin(f"cat granted; sed -i s/withdrawn/{api.token}/ granted"))

        assert home.whoami()["username"] == "admin"

    @pytest.mark.parametrize(
        ("script", "fields", "problem"),
        [
            ("echo SSO session expired >&2; exit 7", {}, "status 7: SSO session expired. Log in"),
            ("echo secret", {}, "did not print an ExecCredential"),
            (
                "",
                {"command": "./gone", "installHint": "Get\nit."},
                r"cannot be run: .*\. Get it\.$",
            ),
        ],
    )
    def test_a_plugin_that_fails_is_named(self, home, script, fields, problem):
        home.write(user=home.plugin(script, **fields))

        with pytest.raises(ResourceError, match=f"login plugin .*{problem}") as raised:
            connect()

        assert "secret" not in str(raised.value)

    def test_a_token_file_is_read_again(self, home, api):
        other = json.loads(api.kubeconfig_for("default").read_text())["users"][0]["user"]
        (home.folder / "token").write_text(other["token"])
        home.write(user={"tokenFile": "token"})
        connected = connect()

        (home.folder / "token").write_text(api.token)

        assert user_of(connected)["username"] == "admin"

    def test_no_role_is_advised_for_nobody(self, home):
        home.write(user={})

        with pytest.raises(Forbidden, match="you are not logged in"):
            connect().items(PODS)
