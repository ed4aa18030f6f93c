"""The embedded model refines its answers from its own critique, and the score by turn is printed.

python examples/self_refinement.py [--model NAME] [--tasks 12] [--turns 3] [--show]
"""

import argparse
import asyncio
from statistics import mean

from llenvs import Action, IterativeEnvironment, JudgeReward, LocalBackend, SamplingParams, environment_registry
from llenvs.inference.types import Request

# A model this small rambles under the built-in "iterative_feedback", which is the template for a larger judge.
CRITIC = """Task: {question}
Right answer (keep it secret): {ground_truth}

{response}

On one line, rate the attempt from 1 to 10 as "Score: N." and add one short sentence of advice."""


async def respond(backend, state):
    reply = await backend.agenerate(Request(state.observation.as_messages(), SamplingParams(max_tokens=96)))
    return Action(reply.text, truncated=reply.finish_reason == "length")


async def main(arguments):
    backend = LocalBackend(arguments.model)
    # The critic only gives feedback. With no weight, its opinion of its own work does not move the reward.
    brief = SamplingParams(max_tokens=64, stop=["\n\n"])
    critic = JudgeReward(backend, CRITIC, weight=0.0, sampling_params=brief)
    tasks = environment_registry.get("chain_sum", size=arguments.tasks, seed=7, max_terms=3, max_digits=2)
    env = IterativeEnvironment(tasks, max_turns=arguments.turns, extra_rewards=(critic,))

    states = {index: env.reset(options={"task_index": index})[0] for index in range(len(env))}
    correct = {}
    print("turn  attempts  correct     judged  judge's mean")
    for turn in range(1, arguments.turns + 1):
        actions = await asyncio.gather(*(respond(backend, state) for state in states.values()))
        results = dict(zip(states, await env.astep_batch(list(states.values()), actions), strict=True))
        correct |= {index: result.rewards.by_name("correctness").reward for index, result in results.items()}
        judged = [result.rewards.by_name("judge") for result in results.values()]
        scores = [signal.reward for signal in judged if not signal.failed]
        average = f"{mean(scores):.2f}" if scores else "-"
        print(f"{turn:4}  {len(results):8}  {sum(correct.values()):4.0f}/{len(env):<2}  {len(scores):9}  {average:>12}")
        if arguments.show:
            for result in results.values():
                if result.done:
                    print(f"\n{result.next_state.observation.prompt}\n")
        states = {index: result.next_state for index, result in results.items() if not result.done}
        if not states:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--tasks", type=int, default=12)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print each finished episode")
    asyncio.run(main(parser.parse_args()))
