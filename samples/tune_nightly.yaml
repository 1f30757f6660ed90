# Tunes every pipeline of a namespace each night. Use an image that has kfp2-resources or
# kfp-resources installed, and keep the site's policy in the config map `kfp-resources`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kfp-resources}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kfp-resources}
rules:
  - {apiGroups: [pipelines.kubeflow.org], resources: [pipelines], verbs: [get, list, create]}
  - {apiGroups: [pipelines.kubeflow.org], resources: [runs], verbs: [get, list, readArtifact]}
  - {apiGroups: [pipelines.kubeflow.org], resources: [jobs], verbs: [list]}
  # For where KFP's own routes give no workflow or log.
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kfp-resources}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kfp-resources}
subjects: [{kind: ServiceAccount, name: kfp-resources}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: kfp-resources-history}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: kfp-resources-tune}
spec:
  schedule: "30 5 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 14400  # A job that hangs would hold back every later one.
      template:
        metadata:
          labels: {sidecar.istio.io/inject: "false"}  # A sidecar would keep the job from ending.
        spec:
          serviceAccountName: kfp-resources
          securityContext: {fsGroup: 65534}  # For the history. On OpenShift, leave this out.
          restartPolicy: Never
          containers:
            - name: tune
              image: registry.example.com/kfp-resources:0.2.0
              # On KFP 1.8 with several users, put --pipeline=NAME for each one in place of --all.
              command: [kfp-resources, tune, --all, --apply]
              args:
                - --host=http://ml-pipeline.kubeflow:8888
                # A standalone KFP has no users, so leave the next two out there.
                - --namespace=$(NAMESPACE)
                - --token-file=/var/run/secrets/kubeflow/pipelines/token
                - --policy=/site/policy.yaml
                - --history=/history/history.csv
              env:
                - name: NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
              resources:
                requests: {cpu: 200m, memory: 256Mi}
                limits: {memory: 1Gi}
              volumeMounts:
                - {name: history, mountPath: /history}
                - {name: site, mountPath: /site}
                - {name: token, mountPath: /var/run/secrets/kubeflow/pipelines}
          volumes:
            - name: history
              persistentVolumeClaim: {claimName: kfp-resources-history}
            - name: site
              configMap: {name: kfp-resources}
            - name: token
              projected:
                sources:
                  - serviceAccountToken: {audience: pipelines.kubeflow.org, path: token}
