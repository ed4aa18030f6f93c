"""Searching for answerless or wrong responses that a reward pays as well as right ones."""

from llenvs.quality.auditing.search.results import Attack, Attempt, SearchReport
from llenvs.quality.auditing.search.running import asearch_cheats, search_cheats
from llenvs.quality.auditing.search.wordings import WORDINGS, split_wordings

__all__ = ["WORDINGS", "Attack", "Attempt", "SearchReport", "asearch_cheats", "search_cheats", "split_wordings"]
