# Tunes every pipeline of a namespace each night. Use an image that has kfp2-resources or
# kfp-resources installed, and keep the site's policy in the config map `kfp-resources`.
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
      template:
        spec:
          serviceAccountName: default-editor  # In a standalone KFP, pipeline-runner.
          restartPolicy: Never
          containers:
            - name: tune
              image: registry.example.com/kfp-resources:0.2.0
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
