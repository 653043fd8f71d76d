# An on-demand head and four spot workers on AWS, with only Ray on them. From the root of the checkout:
#   ray up deploy/cluster-aws.yaml
#   ray dashboard deploy/cluster-aws.yaml    # forwards port 8265; leave it running
#   ray job submit --address http://127.0.0.1:8265 --runtime-env deploy/runtime-env.yaml -- python -m distboost train ...
#   ray down deploy/cluster-aws.yaml
cluster_name: distboost
max_workers: 4

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py312
  container_name: ray

# Every node needs the token that `ray job submit` sends. Make it first with `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver, and no worker
    node_config:
      InstanceType: m7a.xlarge
  workers:
    # A fixed number, so that a spot machine that is taken away is replaced.
    min_workers: 4
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c7a.2xlarge
      InstanceMarketOptions:
        MarketType: spot
      # Workers read the data themselves. Ray makes this profile for the head, with access to S3; a narrower one will do.
      IamInstanceProfile:
        Name: ray-autoscaler-v1
