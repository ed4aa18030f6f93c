"""Which checker decides each dataset. Every scorer of the library that is used here has been read.

- A number must have the same value, as `16.0` and `16 legs` do, and be worked out, as `32/2` is not. A rounded number
  must be rounded as the question asks, with ties going either way.
- Words may have any case, unless case is the task. Lists and grids may be lines or nested lists.
- `countdown` and `puzzle24` take any arithmetic that uses each given number once.
- An integral is any formula whose slope is the integrand, checked to 50 digits at up to five points. A polynomial
  product must be multiplied out.
- A move puzzle takes any legal solution, and needs the shortest only where the question asks for it.
- `propositional_logic` takes any statement that the premises entail, unless it is a tautology or has a part that is
  equivalent to a premise.

Nine of the library's scorers pass the answer to `eval` or to sympy's `parse_expr`, and those are never called. Formulas
are worked out from their syntax tree, with bounds on every power. An answer is wrong unread if it has over 20,000
characters and is over ten times as long as the reference. The limit is 5,000 characters for a formula, 500 for a
proposition and 1,000 moves for a cube. A malformed answer is wrong, and a checker's own crash follows the rule for
blame.
"""

from llenvs.adapters.reasoning_gym.checkers import algebra, logic, puzzles, quantities, texts
from llenvs.adapters.reasoning_gym.checkers.problem import Checker, Problem
from llenvs.adapters.reasoning_gym.library import DATASETS
from llenvs.answers.tokens import shape, tokenize
from llenvs.answers.unmarked import sentence_end

# These scorers hand the answer to `eval` or to sympy's `parse_expr`, so they are never called.
EXECUTES_ANSWERS = frozenset({
    "binary_matrix", "countdown", "intermediate_integration", "n_queens", "polynomial_multiplication", "puzzle24",
    "simple_integration", "spiral_matrix", "string_insertion",
})  # fmt: skip

# In these the library's answer is one of several that are right.
MANY_SOLUTIONS = frozenset({
    "countdown", "cryptarithm", "jugs", "kakurasu", "knight_swap", "n_queens", "palindrome_generation", "puzzle24",
    "quantum_lock", "shortest_path", "sokoban", "survo", "tower_of_hanoi", "tsumego", "word_ladder",
})  # fmt: skip

_DATASETS_BY_CHECKER: dict[Checker, str] = {
    algebra.antiderivative: "intermediate_integration simple_integration",
    algebra.countdown: "countdown",
    algebra.decimal_result: "decimal_arithmetic",
    algebra.expanded_polynomial: "polynomial_multiplication",
    algebra.puzzle24: "puzzle24",
    puzzles.capture: "tsumego",
    puzzles.cube_moves: "rubiks_cube",
    puzzles.hanoi_moves: "tower_of_hanoi",
    puzzles.json_solution: "boxnet graph_color jugs",
    puzzles.knight_moves: "knight_swap",
    puzzles.library_accepts: "cryptarithm knights_knaves palindrome_generation",
    puzzles.lock_buttons: "quantum_lock",
    logic.proposition: "propositional_logic",
    puzzles.queens: "n_queens",
    puzzles.rush_hour_moves: "rush_hour",
    puzzles.shortest_path: "shortest_path",
    puzzles.sokoban_moves: "sokoban",
    puzzles.survo: "survo",
    puzzles.weighted_grid: "kakurasu",
    puzzles.word_ladder: "word_ladder",
    quantities.chosen_number: "number_format",
    quantities.complex_number: "complex_arithmetic",
    quantities.digits_in_base: "base_conversion",
    quantities.duration: "time_intervals",
    quantities.geometry: "advanced_geometry",
    quantities.hexadecimal: "bitwise_arithmetic",
    quantities.number: """
        aiw basic_arithmetic binary_alternation chain_sum circuit_logic count_bits count_primes decimal_chain_sum gcd
        gsm_symbolic largest_island lcm leg_counting letter_counting maze number_sequence products rectangle_count
        rotten_oranges self_reference simple_equations simple_geometry""",
    quantities.number_or_phrase: "calendar_arithmetic",
    quantities.pooled_grid: "pool_matrix",
    quantities.prime_factors: "prime_factorization",
    quantities.probability: "coin_flip",
    quantities.reduced_fraction: "dice fraction_simplification",
    quantities.roots: "polynomial_equations",
    quantities.three_figures: "power_function",
    texts.futoshiki: "futoshiki",
    texts.grid: "arc_agi binary_matrix game_of_life manipulate_matrix mini_sudoku rearc rotate_matrix sudoku",
    texts.groups: "group_anagrams",
    texts.json_value: "codeio",
    texts.letters: "figlet_font modulo_grid",
    texts.partitions: "palindrome_partitioning",
    texts.phrase: """
        acre caesar_cipher color_cube_rotation course_schedule family_relationships game_of_life_halting
        isomorphic_strings letter_jumble mahjong_puzzle needle_haystack ransom_note sentence_reordering spell_backward
        syllogism zebra_puzzles""",
    texts.sequence: """
        ab arc_1d list_functions number_filtering number_sorting path_star spiral_matrix string_splitting
        string_synthesis word_sequence_reversal word_sorting""",
    texts.verbatim: "bf emoji_mystery string_insertion string_manipulation",
}

CHECKERS = {name: checker for checker, names in _DATASETS_BY_CHECKER.items() for name in names.split()}


def checker_for(name: str) -> Checker:
    """A dataset that the user registered keeps its scorer. One from a later release must match its answer."""
    if name in CHECKERS:
        return CHECKERS[name]
    return texts.verbatim if DATASETS[name][0].__module__.startswith("reasoning_gym.") else puzzles.library_accepts


def asks_for_number(problem: Problem) -> bool:
    """Whether a response's last number may stand for its answer. A grid or list that has one cell is no number."""
    is_collection = checker_for(problem.recipe.name) in (texts.grid, texts.sequence, quantities.pooled_grid)
    return not is_collection and shape(tokenize(str(problem.gold))) in ("n", "-n")


def runs_on(problem: Problem) -> bool:
    """Whether an answer may run past the sentence that "the answer is" opens, as a grid or a plan does."""
    gold = str(problem.gold).strip()
    is_grid = checker_for(problem.recipe.name) in (texts.grid, quantities.pooled_grid)
    return problem.gold is None or is_grid or sentence_end(gold, 0, len(gold)) < len(gold)
