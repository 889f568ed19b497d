# yaml-language-server: $schema=sluice.schema.json
# Every key, for a daemon that other hosts reach. Limits and times are at their defaults.
server:
  http: 0.0.0.0:8000 # or `off`
  grpc: 0.0.0.0:8001
  control: /run/sluice/control # a Unix socket for `sluice status` and `sluice reload`
  tls: # paths, or credentials that the unit loads
    certificate: credential:tls.crt
    key: credential:tls.key
  tokens: credential:tokens # one on each line
  allow_remote: [] # any of load, unload, reload and shared_memory
  allow_users: [] # of this host, who may do all four, like the daemon's own user and root
  allow_hosts: [] # other names of a daemon on loopback, such as a proxy's
  allow_origins: [] # web pages that may call it, such as https://app.example
  max_body: 256MiB
  max_bytes_in_flight: 1GiB # of requests and replies, over all models
  max_connections: 4096 # for each protocol
  client_timeout: 60s
  drain_timeout: 30s
  cache: /var/cache/sluice # measured plans; or `off`
models:
  resnet:
    source: /srv/models/resnet50.onnx
    devices: [cpu:0, cpu:1] # without them, models share out the cores
    stages: 2 # without it, the fastest arrangement is measured
    shapes: {image: 1x3x224x224} # to measure and warm up with
    max_batch: 8 # rows
    max_batch_delay: 2ms
    rows_independent: false # true is your word that batching is safe, where Sluice cannot show it
    max_latency: 50ms # the planner then chooses the batch size too, up to max_batch
    queue: 64
    timeout: 5s # for requests that give no shorter one
    stuck_after: 5min # a run that takes longer fails, and its worker is replaced
    max_memory: 2GiB # of its worker; not set by default
    max_shapes: {image: 8x3x224x224} # a larger request gets a 400
    ranges: {image: [-3, 3]} # and so does a value outside
    tolerance: 0.01 # lets the planner lower the precision, within 1% of each output's largest value
    samples: /srv/models/photographs # real requests to measure that on, one .npz file each
    site: auto # or worker, to keep even a tiny pipeline out of the daemon's own process
  speech:
    source: /srv/models/voice.onnx
    cuts: [/encoder/output] # in place of `stages`
    devices: [cuda:0, cuda:1]
    memory: {"cuda:0": 8GiB, "cuda:1": 16GiB} # or one size for all; a plan that does not fit is refused
    link: auto # between them; or peer, or nccl
    precision: tf32 # lets tensor cores round FP32 products; the default is fp32
    cuda_graphs: true # the planner tries this and the next by itself
    order_by_events: true
    sample: /srv/models/voice-request.npz # for a model that does not run on made-up data
  bert:
    source: /srv/models/bert # a bundle with stages on other hosts
    remote:
      token: credential:stage-token
      plaintext_token: false # true sends it to other hosts over grpc:// too
      ca: /etc/sluice/stage-ca.crt # for grpcs://
      timeout: 3s # a host that is silent for this long is lost
      in_flight: 8 # for each address
  embeddings:
    versions: {1: /srv/models/minilm-1.onnx, 2: /srv/models/minilm-2.onnx} # in place of `source`
    operators: [/srv/models/libcustom.so] # of ONNX Runtime
    engine: onnxruntime # or openvino; by default the planner measures both
    flush_underflow: true # takes numbers below the normal range as zero
    max_batch: 16
    pad: {input_ids: 0, attention_mask: 0} # so that texts of unequal length share a batch
    labels: {topics: /srv/models/topics.txt} # for the `classification` parameter
    batch_axis: true # that parameter ranks each row apart
  listener:
    source: /srv/models/streaming-lstm.onnx
    state: {h: h_next, c: c_next} # each input is that output of the sequence's previous request
    max_sequences: 1024
    context: 2048 # the length that a growing state reaches, for `memory`
    sequence_timeout: 60s # of one that is idle
    max_state: 1GiB # of all sequences; by default a quarter of the memory
  encoder:
    source: /srv/models/whisper
    stage: encoder # of another host's pipeline
