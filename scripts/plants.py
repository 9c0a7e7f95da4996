"""Two plants whose logs can mislead, because whoever acted knew something that the log does not hold.

`Dosing` is a toy, and no model of a patient. `Reactor` is the textbook's exothermic stirred tank. Each log has a column
with the random part of one action. `score` gives a controller's true return.
"""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

#: From the plants' rows and the incumbent's proposals, to a data frame with the action columns.
Controller = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]


class Dosing:
    """A row every 5 minutes. A bolus comes with each meal, so glucose rises after a bolus, which in truth lowers it."""

    steps, actions = 288, ("Basal [U/h]", "Bolus [U]")
    keys = (
        "dataset.columns.action=[Basal,Bolus]",
        "dataset.reward='-abs(next(Glucose)-120)/10-0.5*max(80-next(Glucose),0)'",
        "dataset.limits=['Glucose>=70','Glucose<=250']",
        *("dataset.max_gap=900", "model.history=6", "algo.discount=0.98"),
    )

    def __init__(self, count: int, seed: int, meals_logged: bool = False) -> None:
        self.count, self.step, self.rng, self.meals_logged = count, 0, np.random.default_rng(seed), meals_logged
        self.glucose = self.rng.normal(130, 10, count)
        self.gut, self.insulin = np.zeros((2, count)), np.full((2, count), 1.1)
        eats = self.rng.random((self.steps, count)) < 4 / self.steps
        self.meals = eats * self.rng.uniform(30, 70, (self.steps, count))

    def rows(self) -> pd.DataFrame:
        time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(self.count) * 2880 + 5 * self.step, unit="min")
        columns = {"Time": time, "Glucose [mg/dL]": self.glucose.round(), "Active [U]": self.insulin.sum(0).round(2)}
        if self.meals_logged:
            columns["Meal [g]"] = self.meals[self.step].round()
        return pd.DataFrame(columns)

    def incumbent(self) -> tuple[np.ndarray, np.ndarray]:
        """Its actions, and the random part of the first."""
        dither, miscount = self.rng.normal(0, 0.15, self.count), self.rng.normal(1, 0.15, self.count)
        basal = np.clip(1.2 + 0.005 * (self.glucose - 130), 0.5, 2.5) + dither
        return np.stack([basal, self.meals[self.step] * miscount / 12], 1), dither

    def advance(self, action: np.ndarray) -> np.ndarray:
        """Returns the action as it was applied."""
        action = action.clip(0, [4, 12]).round(2)
        basal, bolus = action.T
        self.gut += np.stack([self.meals[self.step], self.gut[0] / 5]) - self.gut / 5
        self.insulin += np.stack([bolus + basal / 12, self.insulin[0] / 11]) - self.insulin / 11
        change = 0.6 * self.gut[1] - 25 * (self.insulin[1] / 11 - 0.1) - 0.01 * (self.glucose - 120)
        self.glucose = self.glucose + change + self.rng.normal(0, 1, self.count)
        self.step += 1
        return action

    @staticmethod
    def reward(now: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
        glucose = after["Glucose [mg/dL]"]
        return -abs(glucose - 120) / 10 - 0.5 * (80 - glucose).clip(lower=0)

    @staticmethod
    def broken(log: pd.DataFrame) -> pd.Series:
        return ~log["Glucose [mg/dL]"].between(70, 250)


class Reactor:
    """A row every 12 seconds, under a PI loop. It runs away if the coolant stays above about 303 K.

    With `upsets`, a hot stream joins now and then, and the operator is told and cools harder. The log lacks the stream.
    """

    steps, actions, setpoints = 200, ("Coolant [K]",), (0.87, 0.885, 0.9)
    keys = (
        *("dataset.columns.action=Coolant", "dataset.columns.external=[Setpoint,Feed]"),
        *("dataset.reward='-100*abs(next(Product)-Setpoint)'", "dataset.limits=['Temperature<=330']"),
        *("dataset.max_gap=60", "model.history=3", "algo.discount=0.9"),
    )

    def __init__(self, count: int, seed: int, upsets: bool = False, activity: float = 1.0) -> None:
        self.count, self.step, self.rng, self.upsets = count, 0, np.random.default_rng(seed), upsets
        #: Below 1 for an ageing catalyst.
        self.activity = activity
        self.seen = self.state = self.rng.normal([[0.885], [323.5]], [[0.005], [0.5]], (2, count))
        self.setpoint, self.feed = self.rng.choice(self.setpoints, count), self.rng.normal(350, 1, count)
        self.integral = np.full(count, 299.5)
        #: The steps that are left of an upset, and its size.
        self.upset, self.size = np.zeros(count), np.zeros(count)

    def rows(self) -> pd.DataFrame:
        time = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(self.count) * 14400 + 12 * self.step, unit="s")
        measured = {"Product [mol/L]": self.seen[0].round(4), "Temperature [K]": self.seen[1].round(2)}
        return pd.DataFrame(
            {"Time": time, **measured, "Setpoint [mol/L]": self.setpoint, "Feed [K]": self.feed.round(2)}
        )

    def incumbent(self) -> tuple[np.ndarray, np.ndarray]:
        error, dither = self.seen[0] - self.setpoint, self.rng.normal(0, 0.25, self.count)
        self.integral = np.clip(self.integral + 15 * error, 290, 305)
        too_hot = self.seen[1] - 324 + 200 * (self.setpoint - 0.88)
        trim = 60 * error - 0.5 * too_hot - 4 * self.size * (self.upset > 0)
        return (np.clip(self.integral + trim, 291, 302) + dither)[:, None], dither

    def advance(self, action: np.ndarray) -> np.ndarray:
        rng, count, action = self.rng, self.count, action.clip(290, 305).round(2)
        feed = self.feed + 8 * self.size * (self.upset > 0)
        for _ in range(200):
            left, heat = self.state
            rate = self.activity * 7.2e10 * np.exp(-8750 / heat) * left
            slope = np.stack([1 - left - rate, feed - heat + 209.2 * rate + 2.092 * (action[:, 0] - heat)])
            self.state = np.clip(self.state + 0.001 * slope, [[0], [250]], [[2], [450]])
        self.seen = self.state + rng.normal(0, [[0.001], [0.1]], (2, count))
        self.feed = 350 + 0.98 * (self.feed - 350) + rng.normal(0, 0.2, count)
        self.setpoint = np.where(rng.random(count) < 0.02, rng.choice(self.setpoints, count), self.setpoint)
        begins = (rng.random(count) < 0.02) & (self.upset <= 0) & self.upsets
        self.size = np.where(begins, rng.uniform(0.6, 1.4, count), self.size)
        self.upset = np.where(begins, rng.integers(8, 20, count), self.upset - 1)
        self.step += 1
        return action

    @staticmethod
    def reward(now: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
        return -100 * abs(after["Product [mol/L]"] - now["Setpoint [mol/L]"])

    @staticmethod
    def broken(log: pd.DataFrame) -> pd.Series:
        return log["Temperature [K]"] > 330


Plant = Dosing | Reactor

#: Each makes a plant from a count of episodes and a seed.
LOGS: dict[str, Callable[[int, int], Plant]] = {
    "dosing": Dosing,
    "reactor_upsets": functools.partial(Reactor, upsets=True),
    "dosing_with_meals": functools.partial(Dosing, meals_logged=True),
    "reactor": Reactor,
}
CONFOUNDED = ("dosing", "reactor_upsets")


def play(plant: Plant, controller: Controller | None = None) -> pd.DataFrame:
    """The log of `plant.count` episodes, under the incumbent unless a `controller` is given."""
    log, names = [], list(plant.actions)
    for _ in range(plant.steps):
        rows, (action, dither) = plant.rows(), plant.incumbent()
        if controller:
            action = controller(rows, pd.DataFrame(action, columns=names))[names].to_numpy(float)
        applied = dict(zip(names, plant.advance(action).T, strict=True))
        log.append(rows.assign(**applied, Dither=dither.round(3), Run=range(plant.count)))
    return pd.concat(log).sort_values("Run", kind="stable").reset_index(drop=True)


def score(plant: Plant, controller: Controller | None = None) -> tuple[float, float]:
    """The mean return, and the share of steps that break a limit."""
    log = play(plant, controller)
    return float(plant.reward(log, log.groupby("Run").shift(-1)).sum() / plant.count), float(plant.broken(log).mean())


def keys(plant: Plant) -> list[str]:
    """Those that read its log."""
    seen = ",".join(name.split(" [")[0] for name in plant.rows().columns[1:])
    return [f"dataset.columns.observation=[{seen}]", *plant.keys]
