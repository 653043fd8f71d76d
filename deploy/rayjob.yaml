# Trains on a cluster of its own, which KubeRay makes and removes. Set the image and the paths, give the pods access
# to the bucket, then:
#   kubectl apply --filename deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distboost-train
spec:
  # distboost replaces lost workers by itself. If the head goes, KubeRay runs the same command on a new cluster,
  # where --resume finds the newest checkpoint. So checkpoints must be kept outside the cluster.
  backoffLimit: 3
  entrypoint: >-
    python -m distboost train s3://my-bucket/flights/train/ --label late --rounds 2000
    --param objective=binary:logistic --eval valid=s3://my-bucket/flights/valid/ --early-stopping-rounds 50
    --workers 4 --threads 8 --replace-timeout 3m
    --save-period 50 --save-name s3://my-bucket/run-1/model_%04d.ubj --keep-checkpoints 3 --resume
    --output s3://my-bucket/run-1/final.ubj
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head runs the driver, and no worker
      template:
        spec:
          containers:
            - name: head
              image: distboost # built from deploy/Dockerfile and pushed to your registry
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: distboost
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
