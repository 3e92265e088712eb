# KubeRay: INL on ogbn-proteins with four GPU workers. Build the image from launch/Dockerfile, push it
# where the nodes can pull it, and put the bucket's credentials in a secret named object-store.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: inl-proteins
spec:
  # With --resume, a retry on a new cluster goes on from the checkpoint under --storage.
  entrypoint: >-
    inl-scale train s3://graphs/proteins --config /opt/inl-scale/launch/proteins.yaml
    --out /tmp/runs/proteins --storage s3://runs --resume
    --workers 4 --min-workers 2 --device cuda --cpus-per-worker 4 --wait-for-workers 900
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # Ray's head exits without a token. KubeRay 1.5.1 and later makes one, and gives it to every pod.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: inl-scale:0.1.0
              imagePullPolicy: IfNotPresent
              envFrom:
                - secretRef: {name: object-store}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        # With no autoscaler, the job starts once all four are up. It goes on with two if nodes are lost.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: inl-scale:0.1.0
                imagePullPolicy: IfNotPresent
                envFrom:
                  - secretRef: {name: object-store}
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
