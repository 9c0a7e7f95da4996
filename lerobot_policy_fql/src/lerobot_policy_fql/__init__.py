"""Runs in LeRobot the folders that `fql-trainer export --format lerobot` writes."""

from lerobot_policy_fql.configuration_fql import FQLConfig

__all__ = ["FQLConfig"]
