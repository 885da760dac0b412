"""Adjacency matrices, NetworkX graphs and edge lists, as one sparse table with the nodes' names."""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probclust.data.context import read_table
from probclust.data.sources import Source, is_pandas, numeric_array, open_source
from probclust.data.table import Table
from probclust.errors import InputError

END_NAMES = ("source", "target"), ("from", "to"), ("src", "dst"), ("u", "v"), ("node1", "node2")
WEIGHT_NAMES = "weight", "count"


class Graph(NamedTuple):
    matrix: Any
    """CSR. An undirected link is in it both ways."""
    rows: Any = None
    """A pandas index of names, if there are any."""
    columns: Any = None


def read_graph(
    data: Any,
    directed: bool | None = None,
    bipartite: bool | None = None,
    weighted: bool | None = True,
    others: Any = (),
) -> Graph:
    """With `weighted` None, weights need not be whole. `others` may name nodes that an edge list lacks."""
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    networkx = sys.modules.get("networkx")
    if networkx is not None and isinstance(data, networkx.Graph):
        graph = _from_networkx(data, bool(bipartite))
    elif is_pandas(data) and (names := _edge_columns(data)):
        graph = _from_edges(data, names, bool(bipartite), others)
        # A list with no pair both ways is how an undirected graph is usually written down.
        if (
            directed is None
            and not bipartite
            and not (loopless := without_loops(graph.matrix)).multiply(loopless.T).nnz
        ):
            directed = False
    else:
        graph = _from_matrix(data, bool(bipartite))
    matrix = graph.matrix
    if matrix.shape[0] != matrix.shape[1] and bipartite is False:
        raise InputError(
            f"an adjacency matrix must be square unless it is bipartite, but has shape {matrix.shape}"
        )
    if directed is False and not bipartite and matrix.shape[0] == matrix.shape[1]:
        matrix = _both_ways(matrix)
    if weighted is not None and not weighted:
        matrix.data[:] = 1
    elif weighted and (fraction := matrix.data % 1 > 0).any():
        raise InputError(
            f"{_name_link(graph._replace(matrix=matrix), int(fraction.argmax()))}: weights must be "
            "counts. Round them, or pass weighted=False"
        )
    return graph._replace(matrix=matrix)


def without_loops(matrix: Any) -> Any:
    from scipy.sparse import diags_array

    loops = matrix.diagonal()
    return (matrix - diags_array(loops)).tocsr() if loops.any() else matrix


def is_symmetric(matrix: Any) -> bool:
    return matrix.shape[0] == matrix.shape[1] and not (matrix != matrix.T).nnz


def _both_ways(matrix: Any) -> Any:
    """A pair that has one weight in both directions is one link, written twice. Otherwise weights add up."""
    mutual = matrix.multiply(matrix.T > 0)
    return (
        matrix.maximum(matrix.T).tocsr()
        if is_symmetric(mutual)
        else (matrix + without_loops(matrix).T).tocsr()
    )


def _name_link(graph: Graph, entry: int) -> str:
    ends = np.searchsorted(graph.matrix.indptr, entry, side="right") - 1, graph.matrix.indices[entry]
    return _describe(graph.rows, graph.columns, *ends, graph.matrix.data[entry])


def _describe(rows: Any, columns: Any, row: Any, column: Any, weight: float) -> str:
    first, second = (
        int(end) if names is None else names[end : end + 1].tolist()[0]
        for names, end in ((rows, row), (columns, column))
    )
    return f"the link from {first!r} to {second!r} has the weight {weight:g}"


def _checked(entries: Any, rows: Any, columns: Any) -> Graph:
    """Before repeated entries are added up, which could hide a negative one."""
    if 0 in entries.shape:
        raise InputError("the graph has no nodes")
    if (bad := ~((entries.data >= 0) & (entries.data < 2**53))).any():
        place = bad.argmax()
        link = _describe(rows, columns, entries.row[place], entries.col[place], entries.data[place])
        advice = ". Pass pairs whose link is unknown as held_out" * bool(np.isnan(entries.data[place]))
        raise InputError(f"{link}: weights must be finite and not negative{advice}")
    matrix = entries.tocsr()
    matrix.eliminate_zeros()
    return Graph(matrix, rows, columns)


def _are_positions(names: Any) -> bool:
    return names.tolist() == list(range(len(names)))


def _from_matrix(data: Any, bipartite: bool) -> Graph:
    from scipy.sparse import coo_array

    rows = columns = None
    if is_pandas(data) and data.ndim == 2:
        if data.shape[0] == data.shape[1] and not bipartite:
            as_text = data.index.astype(str), data.columns.astype(str)
            if as_text[0].is_unique and set(as_text[0]) == set(as_text[1]):
                data = data.iloc[:, as_text[1].get_indexer(as_text[0])]
            elif not any(_are_positions(names) for names in (data.index, data.columns)):
                raise InputError(
                    "the rows and the columns have different names: give both the nodes' names, or pass "
                    "bipartite=True if they are two kinds of node"
                )
        rows, columns = data.index, data.columns
    source = open_source(data)
    if source.flat or any(coding.kind != "boolean" for coding in source.codings.values()):
        raise InputError(
            "a graph must be an adjacency matrix of numbers, a NetworkX graph, or a frame of edges with the "
            "columns source and target"
        )
    cells = np.column_stack(source.cells) if isinstance(source.cells, list) else source.cells
    narrow = source.shape[1] in (2, 3) and source.shape[0] > source.shape[1] and not source.sparse
    if not bipartite and narrow and cells[:, :2].max() > 1:
        names = ["source", "target", "weight"][: source.shape[1]]
        raise InputError(
            f"{('two', 'three')[len(names) - 2]} columns could be an edge list or a bipartite graph: pass "
            f"pandas.DataFrame(edges, columns={names}), or bipartite=True"
        )
    return _checked(coo_array(cells, dtype=np.float64), rows, columns)


def _from_networkx(graph: Any, bipartite: bool) -> Graph:
    import pandas as pd

    links = list(graph.edges(data="weight", default=1))
    nodes = pd.Index(list(graph), tupleize_cols=False)
    ends = [pd.Index([link[end] for link in links], dtype=nodes.dtype, tupleize_cols=False) for end in (0, 1)]
    weights = numeric_array("the edges' weights", [link[2] for link in links]).astype(np.float64)
    whole = _of_ends(ends, weights, nodes, nodes)
    matrix = (
        whole.matrix
        if graph.is_directed() and not bipartite
        else whole.matrix + without_loops(whole.matrix).T
    )
    if not bipartite:
        return whole._replace(matrix=matrix.tocsr())
    sides = np.array([side for _, side in graph.nodes(data="bipartite", default=-1)])
    first, second = sides == 0, sides == 1
    if not (first | second).all() or matrix[first][:, first].nnz or matrix[second][:, second].nnz:
        raise InputError(
            "every node needs the attribute 'bipartite', 0 or 1, and every link must join a 0 to a 1"
        )
    return Graph(matrix[first][:, second].tocsr(), nodes[first], nodes[second])


def _edge_columns(frame: Any) -> tuple[Any, ...] | None:
    """The two ends and any weight, if the frame is an edge list."""
    if frame.ndim < 2 or set(frame.index.astype(str)[: frame.shape[1] + 1]) == set(frame.columns.astype(str)):
        return None
    named = {str(name).strip().lower(): name for name in frame.columns}
    weight = [named[name] for name in WEIGHT_NAMES if name in named][:1]
    for first, second in END_NAMES:
        if first in named and second in named:
            return named[first], named[second], *weight
    others = [name for name in frame.columns if name not in weight]
    if len(others) == 2 and len(frame) > 2:
        return *others, *weight
    return None


def _from_edges(frame: Any, names: tuple[Any, ...], bipartite: bool, others: Any) -> Graph:
    import pandas as pd

    ends = [
        pd.Index(frame[name].astype(object).infer_objects(), tupleize_cols=False)
        if frame[name].dtype == "category"
        else pd.Index(frame[name], tupleize_cols=False)
        for name in names[:2]
    ]
    for name, end in zip(names, ends, strict=False):
        if end.hasnans:
            raise InputError(f"row {frame.index[end.isna().argmax()]!r} of the edge list has no {name!r}")
    if not bipartite and len({pd.api.types.is_numeric_dtype(end) for end in ends}) > 1:
        raise InputError(
            f"only one of {names[0]!r} and {names[1]!r} holds numbers: give them one type, or "
            "pass bipartite=True"
        )
    weights = np.ones(len(frame))
    if len(names) > 2:
        if not pd.api.types.is_numeric_dtype(frame[names[2]]):
            raise InputError(f"the edge list's {names[2]!r} must hold numbers, not {frame[names[2]].dtype}")
        weights = frame[names[2]].to_numpy(np.float64, na_value=np.nan)
    rows = _nodes(ends[0] if bipartite else ends[0].append(ends[1]))
    rows = next((_nodes(index) for index in others if rows.isin(index).all()), rows)
    return _of_ends(ends, weights, rows, _nodes(ends[1]) if bipartite else rows)


def _nodes(names: Any) -> Any:
    """Sorted, so that the order of the edges does not matter."""
    distinct = names.unique().rename(None)
    return (
        distinct[distinct.astype(str).argsort()]
        if distinct.inferred_type.startswith("mixed")
        else distinct.sort_values()
    )


def _of_ends(ends: list[Any], weights: np.ndarray, rows: Any, columns: Any) -> Graph:
    from scipy.sparse import coo_array

    places = rows.get_indexer(ends[0]).astype(np.int32), columns.get_indexer(ends[1]).astype(np.int32)
    return _checked(coo_array((weights, places), (len(rows), len(columns))), rows, columns)


def read_pairs(name: str, pairs: Any, rows: Any, columns: Any) -> np.ndarray:
    """2 x pairs: the positions of nodes that are given by name. `rows` and `columns` are pandas indexes."""
    import pandas as pd

    pairs = pairs.to_pandas() if hasattr(pairs, "to_pandas") else pairs
    if is_pandas(pairs) and pairs.ndim == 2:
        ends = [pairs[own] for own in list(_edge_columns(pairs) or pairs.columns)[:2]]
    elif isinstance(pairs, np.ndarray):
        ends = list(pairs.T) if pairs.ndim == 2 else []
    else:
        listed: list[Any] = list(pairs) if hasattr(pairs, "__iter__") else [None]
        whole = all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in listed)
        ends = [[pair[end] for pair in listed] for end in (0, 1) if whole]
    if len(ends) != 2:
        raise InputError(f"{name} must be pairs of nodes, such as [(0, 1), (4, 2)]")
    places = []
    for end, nodes in zip(ends, (rows, columns), strict=True):
        given = pd.Index(end, tupleize_cols=False)
        places.append(nodes.get_indexer(given))
        if (places[-1] < 0).any():
            raise InputError(
                f"{name} has the node {given[places[-1] < 0].tolist()[0]!r}, which the graph lacks"
            )
    return np.array(places, np.int64)


def node_names(table: Table, bipartite: bool) -> tuple[Any, Any]:
    """Those of the rows and of the columns; positions if there are none."""
    import pandas as pd

    rows = pd.RangeIndex(table.n_rows) if table.index is None else table.index
    return rows, pd.Index(table.columns, tupleize_cols=False) if bipartite else rows


def read_network(data: Any, covariates: Any, known_labels: Any, held_out: Any, **options: Any) -> Table:
    """The adjacency matrix as a table. Attributes and known labels are matched to the nodes by name."""
    import pandas as pd

    known_labels = pd.Series(known_labels, dtype=object) if isinstance(known_labels, dict) else known_labels
    graph = read_graph(
        data, **options, others=[own.index for own in (covariates, known_labels) if is_pandas(own)]
    )
    bipartite = bool(options["bipartite"]) or graph.matrix.shape[0] != graph.matrix.shape[1]
    if graph.rows is not None and not (graph.rows.is_unique and graph.columns.is_unique):
        raise InputError("the graph has two nodes of one name")
    nodes = pd.RangeIndex(graph.matrix.shape[0]) if graph.rows is None else graph.rows

    def by_node(name: str, values: Any) -> Any:
        if not is_pandas(values):
            return values
        if values.index.is_unique and values.index.isin(nodes).all():
            return values.astype(object if name == "known_labels" else values.dtypes).reindex(nodes)
        if len(values) == len(nodes) and (graph.rows is None or isinstance(values.index, pd.RangeIndex)):
            return values.set_axis(nodes)
        raise InputError(f"the index of {name} must name each node at most once, and no others")

    names = tuple(graph.columns) if bipartite and graph.columns is not None else None
    source = Source(graph.matrix, graph.matrix.shape, names, graph.rows)
    table = read_table(
        source,
        covariates=by_node("covariates", covariates),
        known_labels=by_node("known_labels", known_labels),
    )
    if held_out is None:
        return table
    pairs = read_pairs("held_out", held_out, *node_names(table, bipartite))
    return replace(table, remarks=table.remarks._replace(held_out=pairs))
