"""A critique from a call that never saw the reference."""

from collections.abc import Sequence

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.judge import JudgeReward, RewardModel
from llenvs.core.reward import Reward, backends_of, compute_signals, walk
from llenvs.core.signal import Signal
from llenvs.core.state import Hidden, State, Transition
from llenvs.errors import InputError, check_choice
from llenvs.runtime.context import call_context
from llenvs.thinking import after_thinking


class BlindCritic(Reward):
    """Gives the feedback of `judge`, which sees only what the agent saw and wrote. It adds nothing to the total.

    The feedback is not redacted, since a mask would tell the agent where the critic had hit on the reference.
    """

    name, weight, public_feedback = "critic", 0.0, True

    def __init__(self, judge: Reward) -> None:
        self.judge = judge

    @staticmethod
    def of(setting: RewardLike | str | bool, rewards: Sequence[Reward]) -> "BlindCritic":
        """The critic for a judge, for the name of one in `rewards`, or for True, which borrows their first model."""
        if isinstance(setting, str):
            named = {reward.name: reward for reward in rewards}
            check_choice("critic", setting, named)
            return BlindCritic(named[setting])
        if not isinstance(setting, bool):
            return BlindCritic(as_reward(setting))
        classifiers = [each.backend for each in walk(rewards) if isinstance(each, RewardModel)]  # They write no text.
        if not (backends := [each for each in backends_of(rewards) if each not in classifiers]):
            raise InputError("critic=True borrows a judge's model, and there is no judge. Give a judge as the critic.")
        params = [each.sampling_params for each in walk(rewards) if isinstance(each, JudgeReward)]
        models = [each.backend for each in walk(rewards) if isinstance(each, JudgeReward)] or backends
        return BlindCritic(JudgeReward(models[0], "iterative_feedback", sampling_params=next(iter(params), None)))

    def children(self) -> Sequence[Reward]:
        return [self.judge]

    def applies_to(self, state: State) -> bool:
        return False

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        blind = [Transition.final(_blinded(state), action) for state, action, _ in transitions]
        with call_context(logged=False):
            return [self._critique(signal) for signal in await compute_signals(self.judge, blind)]

    def _critique(self, signal: Signal) -> Signal:
        """A critic that fails leaves the attempt without a critique, and its score sound."""
        written = signal.feedback if signal.critique is None else signal.critique
        text = None if signal.failed or signal.blamed else after_thinking(written or "").strip()
        return self.make_signal(None, text, dict(signal.metadata or {}), calls=signal.calls, parts=[signal])


def _blinded(state: State) -> State:
    """The state with no reference, and with every column empty, so that a template which names one is still filled."""
    return State(state.observation, Hidden(row=dict.fromkeys(state.row)))
