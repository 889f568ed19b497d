"""Every case, in running order, with its limit in seconds. If time runs out, the last ones are lost."""

from functools import partial

from sluice_kit.case import Case
from sluice_kit.cases import benchmark, candidates, decoder, edges, placements, state, steady_state, transport
from sluice_tools.tiny_decoder import KINDS

NETWORKS = ("resnet50", "bert")

CASES = [
    Case("transport/tests", 30, transport.run_tests),
    Case("transport/bench", 30, transport.run_benchmark),
    Case("edge/weight-as-output", 45, edges.weight_as_output),  # the first to read cuBLAS from the disk
    Case("edge/index-out-of-range", 20, edges.index_out_of_range),
    Case("edge/divisor-of-zero", 20, edges.divisor_of_zero),
    Case("edge/worker-killed", 20, edges.worker_killed),
    Case("state/interleaved", 30, state.interleaved_sequences),
    *(Case(f"decoder/{kind}", 30, partial(decoder.generate, kind)) for kind in KINDS),
    *(
        Case(f"{network}/{placement}", 50, partial(placements.serve_onnx, network, placement))
        for network in NETWORKS
        for placement in placements.PLACEMENTS
    ),
    *(
        Case(f"tvm/{placement}", 30, partial(placements.serve_tvm, placement))
        for placement in placements.PLACEMENTS
    ),
    Case("tvm/compute-sanitizer", 45, placements.run_tvm_under_sanitizer),
    *(Case(f"candidate/{name}", 40, partial(candidates.run, name)) for name in candidates.CANDIDATES),
    Case("candidate/planned", 90, candidates.plan_with_tolerance),
    Case("steady/flat-memory", 60, steady_state.flat_memory),
    Case("steady/alternating-batches", 45, steady_state.alternating_batches),
    *(
        Case(f"bench/{network}/{precision}", 90, partial(benchmark.run, network, precision))
        for precision in ("fp16", "fp32", "tf32")
        for network in NETWORKS
    ),
]
