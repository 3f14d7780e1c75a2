"""Lay out decision trees as if/elif/else chains, for the text format and for generated code."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from clew.core.conditions import Condition
from clew.core.tree import Branch, list_subtrees, share_subtrees

# A chain that would be nested deeper gets a name instead. Compilers limit nesting, and so do readers.
MAX_NESTING_DEPTH: Final = 6


class Case[L](NamedTuple):
    """One arm of a chain.

    Attributes:
        keyword: "if", "elif" or "else"; or "" if the whole tree is one leaf or one named subtree.
        condition: None unless `keyword` is "if" or "elif".
        body: A leaf, the number of a named subtree, or a nested chain.
    """

    keyword: str
    condition: Condition | None
    body: L | int | list[Case[L]]


class TreeLayout[L](NamedTuple):
    """The chain of each tree, and of each named subtree by its number. A subtree precedes its users."""

    roots: list[list[Case[L]]]
    subtrees: dict[int, list[Case[L]]]


def lay_out_trees[L](trees: Sequence[Branch[L] | L], first_number: int = 1) -> TreeLayout[L]:
    """Return the chains of `trees`. Each branch with several parents is named, from `first_number` on."""
    trees = share_subtrees(trees)
    branches = [subtree for subtree in list_subtrees(trees) if isinstance(subtree, Branch)]
    reference_counts = Counter(map(id, trees))
    reference_counts.update(id(child) for branch in branches for child in (branch.if_true, branch.if_false))
    subtrees: dict[int, list[Case[L]]] = {}
    number_by_id: dict[int, int] = {}

    def build_body(subtree: Branch[L] | L, depth: int) -> L | int | list[Case[L]]:
        if not isinstance(subtree, Branch):
            return subtree
        if reference_counts[id(subtree)] == 1 and depth < MAX_NESTING_DEPTH:
            return build_chain(subtree, depth)
        if id(subtree) not in number_by_id:
            chain = build_chain(subtree, 0)
            number_by_id[id(subtree)] = first_number + len(subtrees)
            subtrees[number_by_id[id(subtree)]] = chain
        return number_by_id[id(subtree)]

    def build_chain(branch: Branch[L], depth: int) -> list[Case[L]]:
        cases = [Case("if", branch.condition, build_body(branch.if_true, depth + 1))]
        while isinstance(branch.if_false, Branch) and reference_counts[id(branch.if_false)] == 1:
            branch = branch.if_false
            cases.append(Case("elif", branch.condition, build_body(branch.if_true, depth + 1)))
        return [*cases, Case("else", None, build_body(branch.if_false, depth + 1))]

    bodies = [build_body(tree, 0) for tree in trees]
    return TreeLayout(
        [body if isinstance(body, list) else [Case("", None, body)] for body in bodies], subtrees
    )


def iter_indented_lines[L](
    chain: Sequence[Case[L]],
    format_condition: Callable[[Condition], str],
    format_body: Callable[[L | int], str],
    is_inline: bool = True,
    indent: str = "    ",
) -> Iterator[str]:
    """Yield the lines of `chain` in Python's block syntax.

    Args:
        format_body: Formats a leaf, or the number of a named subtree.
        is_inline: Whether such a body follows its colon on the same line.
        indent: The indentation of the chain's own keywords.
    """
    for keyword, condition, body in chain:
        header = f"{keyword}:" if condition is None else f"{keyword} {format_condition(condition)}:"
        if isinstance(body, list):
            yield indent + header
            yield from iter_indented_lines(body, format_condition, format_body, is_inline, indent + "    ")
        elif not keyword:
            yield indent + format_body(body)
        elif not is_inline:
            yield indent + header
            yield f"{indent}    {format_body(body)}"
        else:
            yield f"{indent}{header} {format_body(body)}"
