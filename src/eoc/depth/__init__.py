"""Measurements along a network's depth."""

from eoc.depth.diagnosis import Diagnosis, diagnose
from eoc.depth.findings import Finding
from eoc.depth.spectrum import SingularValues, singular_values

__all__ = ["Diagnosis", "Finding", "SingularValues", "diagnose", "singular_values"]
