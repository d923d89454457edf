"""How a model that plays in sessions turns its predictions into an action."""

from typing import Literal

from pydantic import Field

from tabiya.core.settings import Settings


class DrawSettings(Settings):
    temperature: float = Field(default=1, ge=0, le=100)  # of the action


class SamplingSettings(DrawSettings):
    """For a model that aims for a return."""

    # "kappa" is the paper's rule, and "notebook" that of its authors' released code.
    sampler: Literal["kappa", "notebook"] = "kappa"
    kappa: float = Field(default=10, ge=-1000, le=1000)
