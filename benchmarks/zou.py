"""How often each model finds the truth on the designs of Zou (2006), with 1,000 runs under vmap."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlasso as jl

# The true model can hold for only a short stretch of a path, so the grid is fine.
_GRID = 2000


def _draw(key, n, noise, coef, correlation):
    x_key, noise_key = jax.random.split(key)
    X = jax.random.multivariate_normal(x_key, jnp.zeros(len(coef)), correlation, (n,))
    return X, X @ coef + noise * jax.random.normal(noise_key, (n,))


def _keys(runs):
    return jax.random.split(jax.random.key(2006), runs)


def path_rates(n, noise, runs=1000):
    """The share of paths that contain the true model: Lasso, then adaptive with nu = 1 and 2."""
    coef, correlation = np.array([5.6, 5.6, 5.6, 0]), np.full((4, 4), -0.39)
    correlation[3] = correlation[:, 3] = 0.23
    np.fill_diagonal(correlation, 1)

    def run(key, nu):
        X, y = _draw(key, n, noise, coef, correlation)
        # With nu = 0 the weights are all 1, which is the Lasso.
        path = jl.adaptive_lasso_path(X, y, _GRID, nu=nu)
        return ((path.coef != 0) == (coef != 0)).all(1).any()

    rate = jax.jit(lambda nu: jax.vmap(run, (0, None))(_keys(runs), nu).mean())
    return [float(rate(nu)) for nu in (0.0, 1.0, 2.0)]


def selection_rates(n, noise, runs=1000):
    """How often BIC picks the true model, and how often 95% refit intervals cover a true signal."""
    coef = np.array([3, 1.5, 0, 0, 2, 0, 0, 0])
    correlation = 0.5 ** abs(np.subtract.outer(np.arange(8), np.arange(8)))

    def run(key):
        X, y = _draw(key, n, noise, coef, correlation)
        path = jl.adaptive_lasso_path(X, y, _GRID)
        selected = path.coef[jl.information_criterion(X, y, path, "bic").argmin()] != 0
        low, high = jl.refit_inference(X, y, selected).conf_int.T
        signals = selected & (coef != 0)
        return (selected == (coef != 0)).all(), signals & (low <= coef) & (coef <= high), signals

    correct, covered, signals = jax.jit(jax.vmap(run))(_keys(runs))
    return [float(correct.mean()), float(covered.sum() / signals.sum())]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for rates, designs in [
        (path_rates, [(60, 9), (120, 5), (300, 3)]),
        (selection_rates, [(60, 1), (200, 1), (60, 3)]),
    ]:
        print(rates.__doc__)
        for n, noise in designs:
            print(f"  n = {n}, noise {noise}:", *(f"{rate:.2f}" for rate in rates(n, noise)))
