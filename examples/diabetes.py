"""Fit both models to the diabetes data of Efron and others (2004), and print what they select."""

from sklearn.datasets import load_diabetes

import jaxlasso as jl

data = load_diabetes()
for model in (jl.LassoCV(rule="one_se"), jl.AdaptiveLassoCV(rule="one_se")):
    model.fit(data.data, data.target)
    selected = [name for name, coef in zip(data.feature_names, model.coef_, strict=True) if coef]
    print(f"{type(model).__name__} selects {', '.join(selected)}")
