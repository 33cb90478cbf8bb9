"""JAX: XLA's kernels, streams and allocator."""

import jax
import jax.numpy as jnp
import numpy as np

import raw_driver
import scenario


@jax.jit
def step(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    return values + 1, values.max()


def count(steps: int = scenario.STEPS, read_each_step: bool = False) -> jax.Array:
    values = jax.device_put(np.zeros(scenario.LARGE_BYTES // 4, dtype=np.float32))
    for _ in range(steps):
        values, largest = step(values)
        if read_each_step:
            print(float(largest))
    print(float(largest))
    return values.block_until_ready()


def case_libraries() -> None:
    """XLA may time several ways to multiply matrices while it compiles; that search is not the program's loop."""
    layer = jax.jit(lambda weights: jnp.tanh(weights @ weights + weights))
    weights = jax.device_put(np.eye(256, dtype=np.float32))
    for _ in range(scenario.STEPS):
        weights = layer(weights)
    # Each way rounds differently, and two runs need not choose the same.
    print(f"{np.asarray(weights).sum():.0f}")


# The next two run with no memory pool, where a loop would rightly be flagged for allocating in each run.


def case_out_of_bounds() -> None:
    values = count(steps=1)
    raw_driver.read_past_allocation(values.unsafe_buffer_pointer())


def case_use_after_free() -> None:
    values = count(steps=1)
    address = values.unsafe_buffer_pointer()
    values.delete()
    raw_driver.read_freed(address)


def case_device_fault() -> None:
    values = count()
    raw_driver.launch_wild_store(values.unsafe_buffer_pointer())
    scenario.expect_device_fault(raw_driver.synchronize)


def case_over_budget() -> None:
    count()
    jnp.zeros(scenario.OVER_BUDGET_BYTES // 4, dtype=jnp.float32).block_until_ready()


if __name__ == "__main__":
    scenario.main(globals())
