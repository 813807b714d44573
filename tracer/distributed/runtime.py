"""What JAX's distributed runtime can do but offers only through private names. All uses of those are here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.interop.lazy import LazyModule

_backends = LazyModule("jax._src.xla_bridge")
_clusters = LazyModule("jax._src.clusters")
_distributed = LazyModule("jax._src.distributed")
_library = LazyModule("jax._src.lib")


def has_started() -> bool:
    """Whether JAX has already found its devices, after which it cannot learn of others."""
    return bool(_backends.backends_are_initialized())


def client() -> Any:
    """The connection to the coordinator, with its barriers and its key-value store."""
    return _distributed.global_state.client


def detect(
    method: str, address: Any, count: Any, index: Any, device_ids: Sequence[int] | None, timeout: int
) -> tuple[Any, ...]:
    """The address, the count, the index and the device ids, with those that are `None` found by `method`."""
    found = _clusters.ClusterEnv.auto_detect_unset_distributed_params(
        address, count, index, device_ids, None if method == "auto" else method, timeout
    )
    return tuple(found)


def bind_cpu_collectives(host: str) -> None:
    """Left alone, Gloo listens on whatever this machine's name resolves to."""

    def make_client() -> Any:
        return _backends.make_cpu_client(_library._jax.make_gloo_tcp_collectives(client(), hostname=host))

    _backends.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)
