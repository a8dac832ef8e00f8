import copy
import gc
import pickle
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

import jaxlasso as jl
from jaxlasso.designs import forms
from jaxlasso.estimators import validation
from tests import loss_oracles, oracles
from tests.compilations import count_compilations
from tests.datasets import H_Y, H, simulated


@pytest.mark.parametrize("device", ["gpu", "cuda"])
def test_a_missing_gpu_is_an_error(device):
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match="needs a GPU"):
        jl.Lasso(device=device).fit(H, H_Y)


def test_the_cpu_by_name_and_as_a_device():
    for device in ("cpu", jax.devices("cpu")[0]):
        model = jl.Lasso(device=device, gpu_memory_cleanup=True).fit(jax.numpy.asarray(H), H_Y)
        assert model.coef_.tolist() == [2, -1, 0]


def test_a_device_survives_cloning_and_pickling():
    device = jax.devices("cpu")[-1]
    model = jl.Lasso(device=device).fit(H, H_Y)
    stored = pickle.dumps(model, protocol=0)
    assert b"jax." not in stored
    assert b"jaxlib" not in stored
    assert b"jaxlasso." not in stored
    for twin in (model, clone(model), copy.deepcopy(model), pickle.loads(stored)):
        assert twin.device is device
        assert twin.fit(H, H_Y).coef_.tolist() == [2, -1, 0]


def test_a_pickle_opens_where_its_device_is_missing():
    model = jl.Lasso(device=jax.devices("cpu")[0]).fit(H, H_Y)
    loaded = pickle.loads(pickle.dumps(model, protocol=0).replace(b"Vcpu", b"Vgpu"))
    assert loaded.predict(H).tolist() == [11, 13, 7, 9]
    if jax.default_backend() != "gpu":
        assert loaded.device == "gpu"


def test_a_fit_where_jax_has_no_cpu_backend(monkeypatch):
    X, y = simulated(40, 5)
    models = [jl.Lasso(0.1), jl.LassoCV(device="cpu"), jl.Lasso(0.1, solver="cd")]
    expected = [clone(model).fit(X, y).coef_ for model in models]

    def local_devices(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", local_devices)
    for model, coef in zip(models, expected, strict=True):
        np.testing.assert_allclose(model.fit(X, y).coef_, coef, atol=1e-12)
    with pytest.raises(ValueError, match="JAX_PLATFORMS"):
        jl.Lasso(solver="cd", device="cpu").fit(X, y)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is unsafe elsewhere")
def test_a_forked_worker_fits_or_says_to_spawn():
    script = """
import multiprocessing
import numpy as np, pytest, scipy.sparse
import jaxlasso as jl

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 40))
y = X[:, 0] + rng.normal(size=30)

def fit():
    models = jl.Lasso(0.1), jl.LassoCV(alphas=9), jl.AdaptiveLassoIC(compute_inference=True)
    forms = X, X[:, :5], scipy.sparse.csr_array(X)
    return [model.fit(form, y).predict(form) for model in models for form in forms]

def compile():
    return jl.Lasso(solver="cd").fit(X, y)

def solve():
    return jl.solve_lasso(X, y, 0.1)

expected = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_allclose(pool.apply_async(fit).get(60), expected, atol=1e-9)
    for job in (compile, solve):
        with pytest.raises(RuntimeError, match="spawn"):
            pool.apply_async(job).get(60)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_progress_bar_counts_every_solve(capsys):
    jl.LassoCV(alphas=[1, 0.1, 0.01], cv=4, verbose=True).fit(*simulated(40, 5))
    assert "15/15" in capsys.readouterr().err
    jl.LassoCV().fit(*simulated(40, 5))
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_stops_a_fit_and_keeps_the_last_one():
    model, rounds = jl.LassoCV().fit(*simulated(40, 5)), []
    before = model.coef_

    def interrupt_third_round(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "certify":
            rounds.append(frame)
            if len(rounds) == 3:
                signal.raise_signal(signal.SIGINT)

    # A process that was started in the background ignores the signal unless told otherwise.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(interrupt_third_round)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*simulated(50, 500))
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, handler)
    assert len(rounds) == 3
    assert model.coef_ is before
    assert model.n_features_in_ == 5


def test_torch_tensors_are_data():
    torch = pytest.importorskip("torch")
    X = torch.tensor(H, requires_grad=True)
    assert jl.Lasso().fit(X, torch.tensor(H_Y)).predict(X).tolist() == [11, 13, 7, 9]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "form"),
    [((400, 30), np.asarray), ((40, 150), np.asarray), ((40, 60), scipy.sparse.csr_array)],
)
def test_a_fit_on_the_gpu(shape, form, dtype):
    X, y = simulated(*shape, dtype=dtype)
    with jax.enable_x64(False):
        model = jl.AdaptiveLasso(0.01, device="cuda", compute_inference=True).fit(form(X), y)
    assert model.coef_.dtype == dtype
    oracles.assert_coef_close(X, model.coef_, oracles.exact_adaptive_lasso(X, y, 0.01)[0], 2e-4)
    assert b"jax." not in pickle.dumps(model, protocol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_on_the_gpu(n_classes, dtype):
    X, y = loss_oracles.drawn("multinomial", 80, 250, dtype=dtype, n_classes=n_classes)
    model = jl.AdaptiveLassoClassifier(1e-3, device="cuda").fit(X, y.argmax(1))
    on_host = clone(model).set_params(device="cpu").fit(X, y.argmax(1))
    np.testing.assert_allclose(model.predict_proba(X), on_host.predict_proba(X), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model", [{"feature_groups": np.arange(150) % 40}, {"bounds": (-0.1, 0.2)}]
)
def test_groups_and_bounds_on_the_gpu(model, dtype):
    X, y = simulated(40, 150, dtype=dtype)
    on_gpu, on_host = (jl.Lasso(0.02, device=d, **model).fit(X, y).coef_ for d in ("cuda", "cpu"))
    oracles.assert_coef_close(X, on_gpu, on_host, 2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("estimator", [jl.LassoCV, jl.LassoIC])
def test_tuning_an_array_that_is_on_the_gpu(estimator):
    X, y = simulated(400, 30)
    model, on_host = estimator().fit(jax.numpy.asarray(X), y), estimator(device="cpu").fit(X, y)
    assert model.alpha_ == pytest.approx(on_host.alpha_)
    np.testing.assert_allclose(model.predict(jax.numpy.asarray(X)), on_host.predict(X), rtol=1e-8)


@pytest.mark.gpu
def test_cleanup_drops_buffers_and_programs():
    X, y = simulated(400, 30)
    model = jl.Lasso(0.1, device="gpu", gpu_memory_cleanup=True)
    gc.collect()
    before = len(jax.live_arrays())
    model.fit(X, y)
    assert len(jax.live_arrays()) == before
    with count_compilations() as compiled:
        model.fit(X, y)
    assert compiled


@pytest.mark.gpu
def test_a_large_float32_batch_shows_no_tf32_error():
    X, y = simulated(1024, 48, rho=0.9, dtype=np.float32)
    targets = (y + np.random.default_rng(0).normal(size=(512, 1024))).astype(np.float32)
    batch = jax.vmap(lambda y: jl.solve_adaptive_lasso(X, y, 0.01))(targets)
    assert batch.converged.all()
    for i in (0, 255, 511):
        oracles.assert_coef_close(
            X, batch.coef[i], oracles.exact_adaptive_lasso(X, targets[i], 0.01)[0]
        )
    expected = np.asarray(batch.coef, float) @ X.T + np.asarray(batch.intercept)[:, None]
    np.testing.assert_allclose(batch.predict(X), expected, atol=2e-5)


def test_the_route_of_an_accelerator_on_a_cpu(monkeypatch):
    X, y = simulated(60, 8, dtype=np.float32)
    model = jl.AdaptiveLassoCV(alphas=[0.3, 0.03], cv=2, compute_inference=True)
    expected = clone(model).fit(X, y)
    for module in (forms, validation):
        monkeypatch.setattr(module, "devices_of", lambda X: getattr(X, "devices", set)())
    with count_compilations() as compiled:
        model.fit(jax.numpy.asarray(X), y)
    assert compiled
    for name in ("coef_", "mse_path_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), 1e-6, strict=True)
    np.testing.assert_allclose(model.inference_.stderr, expected.inference_.stderr)
    assert b"jax." not in pickle.dumps(model, protocol=0)
