"""Scores, metrics, explanations and plots for a trained model."""

from keras_ctr.evaluation.evaluating import evaluate
from keras_ctr.evaluation.explanation import explain
from keras_ctr.evaluation.off_policy_estimates import off_policy
from keras_ctr.evaluation.plots import plot_calibration, plot_fields, plot_history
from keras_ctr.evaluation.scoring import predict

__all__ = ["evaluate", "explain", "off_policy", "plot_calibration", "plot_fields", "plot_history", "predict"]
