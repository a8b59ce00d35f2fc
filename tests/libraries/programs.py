"""Programs that use libraries which go by the platform's name. Each gives numbers or text.

The arguments are a program's name and its own arguments. The last line printed is the result, as JSON.
"""

import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np

BALL = """<mujoco><worldbody>
  <geom type="plane" size="1 1 .1"/>
  <body pos="0 0 .11"><freejoint/><geom size=".1"/></body>
</worldbody></mujoco>"""


def mjx():
    import mujoco
    from mujoco import mjx

    described = mujoco.MjModel.from_xml_string(BALL)
    model, data, step = mjx.put_model(described), mjx.make_data(described), jax.jit(mjx.step)
    for _ in range(60):
        data = step(model, data)
    return data.qpos


def finufft():
    import jax_finufft

    def spectrum(points):
        return abs(jax_finufft.nufft1(4, np.ones(3, "F"), points))

    points = np.float32([0.1, 1, 2.5])
    return jnp.concatenate([spectrum(points), jax.grad(lambda it: spectrum(it).sum())(points)])


def keras():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.utils.set_random_seed(0)
    with keras.device("cpu:0"):
        model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        x = np.linspace(-1, 1, 64, dtype="f").reshape(16, 4)
        return model.fit(x, x.sum(1), epochs=3, verbose=0).history["loss"]


def chex():
    import chex

    chex.assert_tree_is_on_host({"x": jnp.ones(3)})
    chex.assert_devices_available(1, "cpu")
    chex.assert_tree_is_on_device({"x": jnp.ones(3)}, platform="cpu")
    return "on the host"


def numpyro():
    import numpyro

    with numpyro.handlers.seed(rng_seed=0), numpyro.plate("n", 10**6, subsample_size=128) as minibatch:
        return str(minibatch.tolist())


def orbax_save(folder):
    import orbax.checkpoint

    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, {"w": jnp.arange(3.0)})
    return "saved"


def orbax_restore(folder, target=None):
    import orbax.checkpoint

    return orbax.checkpoint.StandardCheckpointer().restore(folder, target and {"w": jnp.zeros(3)})["w"]


def klujax():
    import klujax

    rows, columns, values = jnp.array([0, 0, 1, 2]), jnp.array([0, 2, 1, 2]), jnp.array([2.0, 1, 4, 5])
    return jax.jit(klujax.solve)(rows, columns, values, jnp.array([1.0, 2, 3]))


def celerite2():
    jax.config.update("jax_enable_x64", True)
    import celerite2.jax

    def likelihood(sigma):
        times = jnp.linspace(0, 10, 50)
        kernel = celerite2.jax.terms.SHOTerm(sigma=sigma, rho=2.0, Q=1.0)
        return celerite2.jax.GaussianProcess(kernel, t=times, yerr=0.1).log_likelihood(jnp.sin(times))

    return jnp.stack(jax.jit(jax.value_and_grad(likelihood))(1.5))


def exoplanet():
    jax.config.update("jax_enable_x64", True)
    from exoplanet_core.jax import ops

    return jnp.concatenate(jax.jit(ops.kepler)(jnp.linspace(0.1, 3, 4), jnp.full(4, 0.3)))


def treescope():
    from treescope.external import jax_support

    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P())
    return jax_support.JAXArrayAdapter().get_sharding_info_for_array_data(jax.device_put(1, sharding)).device_type


def warp():
    import warp

    assert warp.device_from_jax(jax.devices()[0]).is_cpu
    return warp.from_jax(jnp.arange(3.0) * 2).numpy()


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result if isinstance(result, str) else np.asarray(result).tolist()))
