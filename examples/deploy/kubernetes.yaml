# The server, with a pod for each task. Push the Dockerfile's image, put its name in the two places below, and then:
#   kubectl apply -f examples/deploy/kubernetes.yaml
#   kubectl -n evflow exec deploy/evflow -- evflow token
#   kubectl -n evflow port-forward service/evflow 8080
apiVersion: v1
kind: Namespace
metadata:
  name: evflow
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Tasks have a namespace of their own, since whoever may create pods in one can mount its secrets and volumes.
apiVersion: v1
kind: Namespace
metadata:
  name: evflow-tasks
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: evflow, namespace: evflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: evflow, namespace: evflow-tasks}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [events] # for why a pod did not start
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: evflow, namespace: evflow-tasks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: evflow}
subjects:
  - {kind: ServiceAccount, name: evflow, namespace: evflow}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: evflow, namespace: evflow}
data:
  pod.yaml: |
    metadata:
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - image: evflow:latest
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
# SQLite needs a block device's file system, not NFS or the like.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: evflow, namespace: evflow}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: evflow, namespace: evflow}
spec:
  selector: {app.kubernetes.io/name: evflow}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: evflow, namespace: evflow}
spec:
  replicas: 1 # a home has one server
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: evflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: evflow}
    spec:
      serviceAccountName: evflow
      enableServiceLinks: false # or the Service would set EVFLOW_PORT to a URL
      shareProcessNamespace: true # so that the pod's first process reaps orphans
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # or each start would open the home to the group
      containers:
        - name: server
          image: evflow:latest
          env:
            - {name: EVFLOW_EXECUTOR, value: kubernetes}
            - {name: EVFLOW_KUBERNETES_NAMESPACE, value: evflow-tasks}
            - {name: EVFLOW_KUBERNETES_POD_TEMPLATE, value: /etc/evflow/pod.yaml}
            - {name: EVFLOW_SERVER_URL, value: "http://evflow.evflow.svc:8080"}
          ports:
            - {name: http, containerPort: 8080}
          # Not the health route: running tasks must reach the server even while it is unwell.
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/evflow, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: evflow}
        - name: config
          configMap: {name: evflow}
