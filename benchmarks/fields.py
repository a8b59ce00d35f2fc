"""Whole programs from other fields than those of workloads.py."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.ode import odeint
from jax.scipy.special import logsumexp

from workloads import Tree, Workload, attend, conv, cross_entropy, integers, layer_norm, normal, weight

FIELDS: dict[str, Callable[[], Workload]] = {}


def workload(build: Callable[[], Workload]) -> Callable[[], Workload]:
    FIELDS[build.__name__] = build
    return build


# Statistics and finance


@workload
def black_scholes_greeks() -> Workload:
    def price(spot: Array, strike: Array, time: Array) -> Array:
        d = (jnp.log(spot / strike) + 0.065 * time) / (0.3 * jnp.sqrt(time))
        cdf = jax.scipy.stats.norm.cdf
        return spot * cdf(d) - strike * jnp.exp(-0.02 * time) * cdf(d - 0.3 * jnp.sqrt(time))

    return jax.vmap(jax.value_and_grad(price, (0, 2))), tuple(1 + abs(normal(200_000)) for _ in range(3))


@workload
def monte_carlo_paths() -> Workload:
    def payoff(seed: Array) -> Tree:
        def step(price: Array, key: Array) -> Tree:
            price *= jnp.exp(0.0001 + 0.02 * jax.random.normal(key, price.shape))
            return price, price.mean()

        return lax.scan(step, jnp.ones(4096), jax.random.split(jax.random.key(seed), 100))

    return payoff, (np.uint32(1),)


@workload
def gibbs_chains() -> Workload:
    def chain(key: Array) -> Tree:
        def step(state: Array, key: Array) -> Tree:
            noise = jax.random.normal(key, (2,))
            first = 0.8 * state[1] + 0.6 * noise[0]
            return jnp.stack([first, 0.8 * first + 0.6 * noise[1]]), first

        return lax.scan(step, jnp.zeros(2), jax.random.split(key, 1000))[1]

    return lambda seed: jax.vmap(chain)(jax.random.split(jax.random.key(seed), 8)), (np.uint32(1),)


@workload
def hidden_markov_gradient() -> Workload:
    def likelihood(transitions: Array, emissions: Array) -> Array:
        def step(alpha: Array, emission: Array) -> Tree:
            return logsumexp(alpha[:, None] + jax.nn.log_softmax(transitions), 0) + emission, None

        return logsumexp(lax.scan(step, emissions[0], emissions[1:])[0])

    return jax.grad(likelihood), (normal(16, 16), normal(500, 16))


@workload
def gaussian_process() -> Workload:
    def evidence(scale: Array, x: Array, y: Array) -> Array:
        covariance = jnp.exp(-scale * ((x[:, None] - x[None]) ** 2).sum(-1)) + jnp.eye(len(x))
        factor = jnp.linalg.cholesky(covariance)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) + 2 * jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(evidence), (np.float32(0.3), normal(400, 4), normal(400))


@workload
def k_means() -> Workload:
    def step(points: Array, centres: Array) -> Array:
        nearest = ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(1)
        counts = jnp.zeros(len(centres)).at[nearest].add(1)
        return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

    # Whole coordinates keep the nearest centre the same under any order of summation.
    return step, (np.round(8 * normal(20_000, 16)), np.round(8 * normal(32, 16)))


@workload
def sinkhorn() -> Workload:
    def run(cost: Array) -> Tree:
        def step(_: Tree, potentials: Tree) -> Tree:
            f = -logsumexp(potentials[1][None] - cost, 1)
            return f, -logsumexp(f[:, None] - cost, 0)

        return lax.fori_loop(0, 20, step, (jnp.zeros(len(cost)), jnp.zeros(cost.shape[1])))

    return run, (abs(normal(300, 400)),)


# Physics and signals


@workload
def neural_ode_gradient() -> Workload:
    def loss(weights: Tree, start: Array) -> Tree:
        def slope(y: Array, _: Array, weights: Tree) -> Tree:
            return jnp.tanh(y @ weights[0]) @ weights[1]

        return (odeint(slope, start, jnp.linspace(0, 1, 10), weights, rtol=1e-5, atol=1e-5) ** 2).sum()

    return jax.grad(loss), ([weight(4, 32), weight(32, 4)], normal(4))


@workload
def pendulum_rollouts() -> Workload:
    def reward(policy: Tree, state: Array) -> Tree:
        def step(state: Array, _: Tree) -> Tree:
            torque = jnp.tanh(jnp.tanh(state @ policy[0]) @ policy[1])[0]
            speed = state[1] + 0.02 * (torque - jnp.sin(state[0]) - state[1])
            return jnp.array([state[0] + 0.02 * speed, speed]), state[0] ** 2

        return lax.scan(step, state, length=100)[1].sum()

    mean_reward = lambda policy, states: jax.vmap(reward, (None, 0))(policy, states).mean()  # noqa: E731
    return jax.grad(mean_reward), ([weight(2, 16), weight(16, 1)], normal(64, 2))


@workload
def lattice_boltzmann() -> Workload:
    moves = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])
    shares = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1], np.float32) / 36

    def step(_: Tree, f: Array) -> Array:
        density = f.sum(-1, keepdims=True)
        speed = f @ moves.astype(np.float32) / density
        along = speed @ moves.T.astype(np.float32)
        f += 0.8 * (density * shares * (1 + 3 * along + 4.5 * along**2 - 1.5 * (speed**2).sum(-1, keepdims=True)) - f)
        return jnp.stack([jnp.roll(f[..., i], tuple(move), (0, 1)) for i, move in enumerate(moves)], -1)

    return lambda f: lax.fori_loop(0, 10, step, f), (shares * (1 + normal(128, 128, 9, scale=0.01)),)


@workload
def wave_equation_3d() -> Workload:
    def step(_: Tree, state: Tree) -> Tree:
        now, before = state
        laplacian = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in range(3)) - 6 * now
        return 2 * now - before + 0.1 * laplacian, now

    return lambda u: lax.fori_loop(0, 10, step, (u, u))[0], (normal(64, 64, 64),)


@workload
def spectral_diffusion() -> Workload:
    def run(u: Array) -> Tree:
        damping = jnp.exp(-9 * (jnp.fft.fftfreq(256)[:, None] ** 2 + jnp.fft.rfftfreq(256) ** 2))
        return lax.fori_loop(0, 5, lambda _, u: jnp.fft.irfft2(jnp.fft.rfft2(u + 0.1 * jnp.tanh(u)) * damping), u)

    return run, (normal(256, 256),)


@workload
def lennard_jones_forces() -> Workload:
    def energy(x: Array, neighbours: Array) -> Array:
        inverse = 1 / (((x[:, None] - x[neighbours]) ** 2).sum(-1) + 1) ** 3
        return (inverse * inverse - inverse).sum()

    return jax.grad(energy), (normal(4096, 3), integers(4096, 4096, 32))


@workload
def conjugate_gradients() -> Workload:
    def solve(b: Array) -> Array:
        def apply(u: Array) -> Array:
            padded = jnp.pad(u, 1)
            return 4.5 * u - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]

        solution: Array = jax.scipy.sparse.linalg.cg(apply, b, tol=0, maxiter=30)[0]
        return solution

    return solve, (normal(200, 200),)


@workload
def quantum_circuit() -> Workload:
    def run(angles: Array) -> Array:
        state = jnp.zeros((2,) * 14, jnp.complex64).at[(0,) * 14].set(1)
        for position, angle in enumerate(angles):
            c, s = jnp.cos(angle), -1j * jnp.sin(angle)
            qubit = position % 14
            state = jnp.moveaxis(jnp.tensordot(jnp.array([[c, s], [s, c]]), state, (1, qubit)), 0, qubit)
        return state.ravel()

    return run, (normal(28),)


@workload
def spectrogram() -> Workload:
    def run(signal: Array, filters: Array) -> Array:
        frames = signal[160 * jnp.arange(990)[:, None] + jnp.arange(400)] * jnp.hanning(400)
        return jnp.log(abs(jnp.fft.rfft(frames, 512)) ** 2 @ filters)

    return run, (normal(160_000), abs(normal(257, 80)))


@workload
def image_warp() -> Workload:
    def run(image: Array, flow: Array) -> Tree:
        places = jnp.mgrid[:256, :256] + flow
        sample = lambda plane: jax.scipy.ndimage.map_coordinates(plane, list(places), 1)  # noqa: E731
        return jax.image.resize(jax.vmap(sample, 2, 2)(image), (128, 128, 3), "bilinear")

    return run, (normal(256, 256, 3), normal(2, 256, 256))


@workload
def edit_distance() -> Workload:
    def distance(a: Array, b: Array) -> Array:
        def row(above: Array, letter: Array) -> Tree:
            def cell(left: Array, best: Array) -> Tree:
                return (jnp.minimum(left + 1, best),) * 2

            cells = lax.scan(cell, above[0] + 1, jnp.minimum(above[1:] + 1, above[:-1] + (b != letter)))[1]
            return jnp.concatenate([above[:1] + 1, cells]), None

        return lax.scan(row, jnp.arange(len(b) + 1), a)[0]

    return distance, (integers(4, 400), integers(4, 400))


@workload
def mandelbrot() -> Workload:
    def escape(c: Array) -> Tree:
        def goes_on(state: Tree) -> Tree:
            return (state[0] < 12) & (abs(state[1]) < 2)

        return lax.while_loop(goes_on, lambda state: (state[0] + 1, state[1] ** 2 + c), (0.0, c))[0]

    return jax.vmap(escape), (normal(50_000, scale=0.6) + 1j * normal(50_000, scale=0.6),)


# Other networks


@workload
def long_attention() -> Workload:
    return lambda q, k, v: attend(q, k, v, jnp.tri(1024, dtype=bool)), tuple(normal(1, 1024, 4, 64) for _ in range(3))


@workload
def state_space_scan() -> Workload:
    def combine(earlier: Tree, later: Tree) -> Tree:
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    return lambda a, b: lax.associative_scan(combine, (jax.nn.sigmoid(a), b))[1], (normal(2048, 256), normal(2048, 256))


@workload
def gru_gradient() -> Workload:
    def loss(weights: Tree, xs: Array) -> Tree:
        def cell(h: Array, x: Array) -> Tree:
            update, reset = jnp.split(jax.nn.sigmoid(x @ weights[0] + h @ weights[1]), 2, -1)
            h = update * h + (1 - update) * jnp.tanh(x @ weights[2] + (reset * h) @ weights[3])
            return h, h

        return (lax.scan(cell, jnp.zeros((16, 128)), xs)[1] ** 2).mean()

    return jax.grad(loss), ([weight(32, 256), weight(128, 256), weight(32, 128), weight(128, 128)], normal(50, 16, 32))


@workload
def mobile_block_gradient() -> Workload:
    def loss(weights: Tree, x: Array) -> Array:
        wide = jax.nn.silu(conv(x, weights[0]))
        layout = ("NHWC", "HWIO", "NHWC")
        wide = lax.conv_general_dilated(wide, weights[1], (1, 1), "SAME", None, None, layout, 96)
        wide = (wide - wide.mean((0, 1, 2))) * lax.rsqrt(wide.var((0, 1, 2)) + 1e-5)
        return ((x + conv(jax.nn.silu(wide), weights[2])) ** 2).mean()

    return jax.grad(loss), ([weight(1, 1, 24, 96), weight(3, 3, 1, 96), weight(1, 1, 96, 24)], normal(8, 28, 28, 24))


@workload
def graph_attention_gradient() -> Workload:
    def loss(w: Array, x: Array, senders: Array, receivers: Array, labels: Array) -> Array:
        h = x @ w
        scores = jnp.exp(jnp.tanh((h[senders] * h[receivers]).sum(-1)))
        shares = scores / jax.ops.segment_sum(scores, receivers, len(x))[receivers]
        return cross_entropy(jax.ops.segment_sum(shares[:, None] * h[senders], receivers, len(x)), labels)

    edges = integers(4000, 40_000), integers(4000, 40_000)
    return jax.grad(loss), (weight(64, 32), normal(4000, 64), *edges, integers(32, 4000))


@workload
def physics_informed_gradient() -> Workload:
    def field(weights: Tree, x: Array) -> Tree:
        for w in weights[:-1]:
            x = jnp.tanh(x @ w)
        return (x @ weights[-1]).sum()

    def loss(weights: Tree, points: Array) -> Array:
        return (jax.vmap(lambda x: jnp.trace(jax.hessian(field, 1)(weights, x)))(points) ** 2).mean()

    return jax.grad(loss), ([weight(2, 32), weight(32, 32), weight(32, 32), weight(32, 1)], normal(1024, 2))


@workload
def quantized_decode() -> Workload:
    def step(x: Array, layers: Tree) -> Array:
        for up, down in layers:
            x += jax.nn.gelu(layer_norm(x) @ (up.astype(jnp.float32) * 1e-3)) @ down.astype(jnp.float32) * 1e-3
        return x

    codes = lambda *shape: (integers(127, *shape) - 63).astype(np.int8)  # noqa: E731
    return step, (normal(1, 1024), [(codes(1024, 2048), codes(2048, 1024)) for _ in range(4)])


@workload
def per_example_gradients() -> Workload:
    def loss(weights: Tree, x: Array, y: Array) -> Array:
        return cross_entropy(jnp.tanh(x @ weights[0]) @ weights[1], y)

    def clipped(weights: Tree, x: Array, y: Array) -> Tree:
        gradients = jax.vmap(jax.grad(loss), (None, 0, 0))(weights, x, y)
        scale = lax.rsqrt(sum((it**2).sum((1, 2)) for it in gradients) + 1)
        return [jnp.tensordot(scale, it, 1) for it in gradients]

    return clipped, ([weight(196, 64), weight(64, 10)], normal(128, 196), integers(10, 128))
