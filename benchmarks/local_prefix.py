"""The embedded judge beside one transformers forward pass for each response, on groups that share a long question.

python benchmarks/local_prefix.py [--model NAME] [--dtype float32] [--groups 4]
"""

import argparse
import random
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from llenvs import JudgePromptTemplate, JudgeReward, LocalBackend

GROUP_SIZE = 8
PROMPT = "Task: {question}\nReference: {ground_truth}\n{response}\nDoes the response reach the reference?"


class RecordingBackend(LocalBackend):
    """Keeps the judge's requests, so that the baseline reads the very same prompts."""

    requests = ()

    async def _complete(self, request):
        self.requests += (request,)
        return await super()._complete(request)


def make_rows(groups, deliveries, seed):
    rng = random.Random(seed)
    for _ in range(groups):
        counts = [rng.randrange(2, 60) for _ in range(deliveries)]
        lines = [f"A lorry brings {count} crates of {rng.choice(['pears', 'nails', 'rope'])}." for count in counts]
        question = f"A depot starts empty. {' '.join(lines)} How many crates does it hold now?"
        for error in rng.sample(range(GROUP_SIZE), GROUP_SIZE):
            answer = sum(counts) + error * (error % 2)
            response = f"I added the deliveries in {error + 2} batches and checked the sum. The total is {answer}."
            yield question, response, str(sum(counts))


@torch.inference_mode()
def plain_score(network, tokenizer, request):
    inputs = tokenizer.apply_chat_template(list(request.messages), add_generation_prompt=True, return_tensors="pt")
    logits = network(**inputs.to(network.device), logits_to_keep=1, use_cache=False).logits
    probabilities = logits[0, -1].float().softmax(-1)

    def weight(word):
        """Spellings of several tokens are beyond one pass, so they add a little to the difference."""
        cases = (word, word.lower(), word.upper())
        spellings = [tokenizer.encode(space + case, add_special_tokens=False) for case in cases for space in ("", " ")]
        return float(probabilities[[tokens[0] for tokens in spellings if len(tokens) == 1]].sum())

    return weight("Yes") / (weight("Yes") + weight("No"))


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--groups", type=int, default=4)
    parser.add_argument("--deliveries", type=int, default=24, help="sentences in each question")
    options = parser.parse_args()

    backend = RecordingBackend(options.model, device=options.device, dtype=options.dtype)
    judge = JudgeReward(backend, JudgePromptTemplate(PROMPT, yes_no=True), scoring="expected")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    network = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype).to(options.device)
    judge.score(*next(make_rows(1, options.deliveries, seed=0)))
    plain_score(network, tokenizer, backend.requests[0])

    backend.requests = ()
    rows = list(make_rows(options.groups, options.deliveries, seed=1))
    signals, ours = timed(lambda: judge.score_batch(*map(list, zip(*rows, strict=True))))
    assert not any(signal.failed for signal in signals)
    requests = [
        next(each for each in backend.requests if all(part in each.messages[-1]["content"] for part in row))
        for row in rows
    ]
    scores, theirs = timed(lambda: [plain_score(network, tokenizer, request) for request in requests])

    tokens = sum(signal.metadata["prompt_tokens"] for signal in signals) / len(rows)
    gap = max(abs(signal.reward - score) for signal, score in zip(signals, scores, strict=True))
    print(f"{options.model}, {options.device}, {options.dtype}: {len(rows)} prompts of {tokens:.0f} tokens")
    print(f"one pass a response  {len(rows) / theirs:8.2f} judgments/s")
    print(f"llenvs               {len(rows) / ours:8.2f} judgments/s, {theirs / ours:.1f} times as fast")
    print(f"scores from {min(scores):.3f} to {max(scores):.3f}, largest difference {gap:.1e}")


if __name__ == "__main__":
    main()
