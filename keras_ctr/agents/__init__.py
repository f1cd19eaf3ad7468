"""DRN's online loop, and traffic to try it on."""

from keras_ctr.agents.agent import DRNAgent
from keras_ctr.agents.logs import LogReplay
from keras_ctr.agents.simulator import NewsSimulator
from keras_ctr.agents.slate import Slate
from keras_ctr.agents.traffic import run_policy

__all__ = ["DRNAgent", "LogReplay", "NewsSimulator", "Slate", "run_policy"]
