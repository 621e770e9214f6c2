"""Predictive control of real plants, on a Gaussian process model that is learned from their logs.

The names in `__all__` are the package's public interface.
"""

from gp_control.controller import Controller
from gp_control.identified import Model
from gp_control.run import Run, Status
from gp_control.signals import Input, Output

__all__ = ["Controller", "Input", "Model", "Output", "Run", "Status"]
