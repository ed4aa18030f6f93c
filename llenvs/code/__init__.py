"""Running a model's code in a sandbox: against a task's tests, or as a tool.

**Task files.** These layouts load with no options.

- HumanEval: `prompt`, `entry_point` and a `test` that has a `check(candidate)`, plain asserts, `test_` functions or
  `unittest` cases.
- MBPP: `test_list`, run after `test_imports` and `test_setup_code`. The prompt shows the first assert, which names the
  function.
- APPS: `input_output`, with `inputs`, `outputs` and perhaps `fn_name`. The prompt shows any `starter_code`.
- CodeContests: `description`, `public_tests`, `private_tests` and `generated_tests`.
- Your own: `visible_tests`, `tests`, `test_cases` or `hidden_tests`, each a list of asserts or of `{"input": ...,
  "output": ...}`. With an `entry_point`, an input is a list of arguments. Two lists, `inputs` and `outputs`, work too.

A code task has no reference, so the answer checker does not apply, and no judge can pass the data set's solution on to
the agent. To give judges that solution, name it in `answer_column`.

**The solution** is the last fenced block that defines the function, or for standard input the last that reads it. Other
blocks are added if they hold functions, classes or imports that it lacks. A response with no block is taken to be all
code, and for HumanEval the function's body will do. Code over 200,000 characters is not run.

A program passes a test of standard input if it exits with status 0 and its lines hold the expected words. A decimal
fraction may be out by 0.000001. Problems with several right outputs need a reward of your own.

**What the tests see.** The solution runs in another process, and only the tests report a result. They take from it only
the names that it was asked to define. Helpers come from the row's prompt and setup code, and built-ins and modules are
the tests' own.

- They get a copy of `None`, numbers, strings, bytes, lists, tuples, sets, dicts, ranges, `Counter`, `OrderedDict`,
  `deque`, named tuples, `Fraction`, `Decimal`, dates and arrays. A subclass arrives as its base type, without its
  `__eq__` or other methods.
- A change to a list, dict, set, `deque` or `bytearray` that they passed in is made in place for them too. So a test
  that passes one list to several calls should pass copies.
- An exception arrives as the same built-in class, or as a subclass with the same name.
- Any other object arrives as a proxy that equals only itself. They can call it, iterate over it, index it, test its
  truth and read its attributes.
- They can pass the solution a function, but not an instance of a class that they define, such as a linked list's node.

A value that a result is compared with is computed from the arguments as they were passed, so emptying `xs` does not
pass `assert f(xs) == sorted(xs)`. Elsewhere, as in `assert xs[:k] == [1, 2]`, the tests see the changes. String hashes
and the tests' `random` are seeded, so a response gets the same reward each time.
"""

from llenvs.code.bubblewrap import Bubblewrap
from llenvs.code.reward import CodeReward
from llenvs.code.sandbox import Execution, Limits, Sandbox, SandboxError

__all__ = ["Bubblewrap", "CodeReward", "Execution", "Limits", "Sandbox", "SandboxError"]
