apiVersion: apps/v1
kind: Deployment
metadata:
  name: callmend
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: callmend}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: callmend}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8787"}
    spec:
      # Otherwise the Service below would set CALLMEND_PORT=tcp://..., which callmend takes for its --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 940
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: callmend}
      containers:
        - name: callmend
          image: callmend
          ports:
            - {name: http, containerPort: 8787}
          env:
            - {name: CALLMEND_CONFIG, value: /etc/callmend/config.yaml}
            - {name: CALLMEND_POLICY, value: /etc/callmend/policy.yaml}
            - name: CALLMEND_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: callmend, key: CALLMEND_ADMIN_TOKEN}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: callmend, key: REDIS_PASSWORD}
            - {name: CALLMEND_STORE, value: "redis://:$(REDIS_PASSWORD)@redis:6379"}
          envFrom:
            - secretRef: {name: callmend-keys, optional: true}
          # One worker uses one core. The memory limit leaves room for a reply of the largest size beside 2,000 streams.
          resources:
            requests: {cpu: "1", memory: 400Mi}
            limits: {memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # /readyz waits up to 2 seconds for Redis, and then answers 200 all the same.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # On SIGTERM, callmend takes no new connection. So wait until the cluster has stopped sending any.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/callmend, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: callmend}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: callmend
spec:
  selector: {app.kubernetes.io/name: callmend}
  ports:
    - {name: http, port: 8787, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: callmend
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: callmend}
  minReplicas: 2
  maxReplicas: 40
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callmend
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: {app.kubernetes.io/name: callmend}
