"""What a scripted judge's function is given."""

import pytest

from llenvs import AnthropicBackend, JudgeReward, OpenAIBackend
from llenvs.testing import JudgeServer, ScriptedBackend

BACKENDS = [
    lambda reply, server: ScriptedBackend(reply),
    lambda reply, server: OpenAIBackend("m", base_url=server.url),
    lambda reply, server: AnthropicBackend("m", base_url=server.anthropic_url, api_key="none"),
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_function_can_read_the_system_turn_which_stays_out_of_the_text(backend):
    seen = []

    def reply(prompt):
        seen.append(prompt)
        return "[[7]]"

    examples = [{"question": "Capital of Peru?", "response": "Lima", "score": 10}]
    with JudgeServer(reply) as server:
        JudgeReward(backend(reply, server), system_prompt="Be strict.", examples=examples).score("2 + 2?", "4")
    [prompt] = seen
    assert isinstance(prompt, str) and "2 + 2?" in prompt and "Be strict." not in prompt and "Lima" not in prompt
    assert prompt.system.startswith("Be strict.") and "Lima" in prompt.system and "2 + 2?" not in prompt.system
    assert [turn["role"] for turn in prompt.messages] == ["system", "user"]
