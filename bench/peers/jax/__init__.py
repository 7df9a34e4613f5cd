"""The twins in JAX. Each step is one call of one compiled function, whose state is donated."""
import os

import jax


def make_step(twin, shape, _device, threads, _mode):
    # XLA has no setting for its threads, but starts one for each core that the process may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", "build/peers/jax")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return twin.make_step(shape)
