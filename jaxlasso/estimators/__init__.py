"""Estimators in scikit-learn's conventions: validation, devices and warnings."""
