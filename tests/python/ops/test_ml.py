"""The ai.onnx.ml operators, against ONNX Runtime."""

import numpy as np
import pytest
import strop
from onnx import TensorProto, helper, numpy_helper
from support import assert_matches_onnxruntime, assert_same, load, one_node, run_onnxruntime, run_strop

f32 = np.float32
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
COMPARISONS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def numbers(rng, count):
    return rng.standard_normal(count, f32).tolist()


def node(op_type, inputs, opset=1, **options):
    return one_node(op_type, inputs, opset=opset, domain="ai.onnx.ml", **options)


def check(op_type, inputs, **options):
    assert_matches_onnxruntime(*node(op_type, inputs, **options))


def tree_inputs(rng):
    """Few distinct values, so that they often equal a threshold. There are more rows than are scored at once."""
    return rng.choice(f32([-1, 0, 1, 2, np.nan]), (150, 4))


def forest(rng, prefix, targets, weights=None):
    """Five full trees of three branches, with a vote for each target in each leaf."""
    nodes = [(tree, i) for tree in range(5) for i in range(7)]
    votes = [(tree, i, target) for tree, i in nodes if i >= 3 for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [i for _, i in nodes],
        "nodes_modes": [f"BRANCH_{rng.choice(COMPARISONS)}" if i < 3 else "LEAF" for _, i in nodes],
        "nodes_featureids": rng.integers(0, 4, len(nodes)).tolist(),
        "nodes_values": rng.choice([0.0, 1.0], len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * i + 1 if i < 3 else 0 for _, i in nodes],
        "nodes_falsenodeids": [2 * i + 2 if i < 3 else 0 for _, i in nodes],
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": (rng.uniform(*weights, len(votes)).tolist() if weights else numbers(rng, len(votes))),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_tree_regressor(rng, aggregate, targets):
    attributes = forest(rng, "target", range(targets)) | {"n_targets": targets, "base_values": numbers(rng, targets)}
    check("TreeEnsembleRegressor", [tree_inputs(rng)], aggregate_function=aggregate, **attributes)


def test_probit(rng):
    attributes = forest(rng, "target", [0], weights=(0.11, 0.19))
    check("TreeEnsembleRegressor", [tree_inputs(rng)], n_targets=1, post_transform="PROBIT", **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 3, 5]}, {"classlabels_strings": ["a", "b", "c"]}])
def test_tree_classifier(rng, transform, labels):
    attributes = forest(rng, "class", range(3)) | labels | {"base_values": numbers(rng, 3)}
    check("TreeEnsembleClassifier", [tree_inputs(rng)], outputs=2, post_transform=transform, **attributes)


@pytest.mark.parametrize(
    ("weights", "options"),
    [((0, 0.2), {}), (None, {}), (None, {"post_transform": "LOGISTIC", "base_values": [0.3]})],
)
def test_binary_tree_classifier(rng, weights, options):
    attributes = forest(rng, "class", [0], weights) | options
    check("TreeEnsembleClassifier", [tree_inputs(rng)], outputs=2, classlabels_int64s=[4, 9], **attributes)


def ensemble(**changes):
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": numpy_helper.from_array(np.uint8([0, 6, 3])),
        "nodes_featureids": [0, 1, 3],
        "nodes_splits": numpy_helper.from_array(f32([0, 0, 1])),
        "membership_values": numpy_helper.from_array(f32([2, -1, np.nan])),
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 0],
        "nodes_falseleafs": [1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "leaf_targetids": [0, 1, 0, 1],
        "leaf_weights": numpy_helper.from_array(f32([1, 2, 4, 8])),
    }
    return attributes | changes


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble(rng, aggregate):
    check("TreeEnsemble", [tree_inputs(rng)], opset=5, **ensemble(aggregate_function=aggregate))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_trueleafs": [0, 0, 1]}, "cycle"),
        ({"nodes_truenodeids": [1, 4, 3]}, "no node 4"),
        ({"nodes_featureids": [0, 1, 4]}, "reads 5 features"),
        ({"nodes_featureids": [0, 1]}, "must have 3"),
        ({"leaf_targetids": [0, 1, 0, 2]}, "output 2 of 2"),
    ],
)
def test_broken_trees_are_refused_at_load(rng, changes, message):
    with pytest.raises(strop.Error, match=message):
        load(node("TreeEnsemble", [tree_inputs(rng)], opset=5, **ensemble(**changes))[0])


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(rng, transform):
    x = rng.standard_normal((9, 4), f32)
    attributes = {"coefficients": numbers(rng, 12), "intercepts": numbers(rng, 3), "post_transform": transform}
    check("LinearRegressor", [x], targets=3, **attributes)
    check("LinearClassifier", [x], outputs=2, classlabels_strings=["a", "b", "c"], **attributes)


def test_binary_linear_classifier(rng):
    attributes = {"coefficients": numbers(rng, 4), "intercepts": [0.2], "classlabels_ints": [3, 8]}
    check("LinearClassifier", [rng.standard_normal((9, 4), f32)], outputs=2, **attributes)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("calibrated", [False, True])
def test_svms(rng, kernel, classes, calibrated):
    x, vectors, pairs = rng.standard_normal((9, 3), f32), 2 * classes, classes * (classes - 1) // 2
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(rng, 3 * vectors)}
    regressor = {"n_supports": vectors, "coefficients": numbers(rng, vectors), "rho": [0.1], "one_class": calibrated}
    check("SVMRegressor", [x], **shared, **regressor)
    if calibrated:
        shared |= {"prob_a": numbers(rng, pairs), "prob_b": numbers(rng, pairs)}
    shared |= {"coefficients": numbers(rng, (classes - 1) * vectors), "rho": numbers(rng, pairs)}
    check("SVMClassifier", [x], outputs=2, classlabels_ints=range(classes), vectors_per_class=[2] * classes, **shared)


def test_linear_svms(rng):
    x = rng.standard_normal((9, 3), f32)
    shared = {"rho": [0.1], "kernel_params": [0.0, 0.0, 0.0]}
    check("SVMRegressor", [x], coefficients=numbers(rng, 3), **shared)
    check("SVMClassifier", [x], outputs=2, coefficients=numbers(rng, 9), classlabels_ints=[4, 5, 6], **shared)


@pytest.mark.parametrize("dtype", [f32, np.float64, np.int64])
def test_preprocessing(rng, dtype):
    x = rng.integers(-3, 4, (9, 3)).astype(dtype)
    x[0] = 0
    check("Scaler", [x], offset=numbers(rng, 3), scale=numbers(rng, 3))
    check("ArrayFeatureExtractor", [x, np.array([[2, 0], [0, 1]])])
    check("ArrayFeatureExtractor", [x[1], np.array([2, 0])])
    check("FeatureVectorizer", [x, x, x], inputdimensions=[3, 2, 5])
    for norm in ["MAX", "L1", "L2"]:
        check("Normalizer", [x], norm=norm)


def test_binarizer_and_imputer():
    x = f32([[1, np.nan, 0.5], [np.nan, -2, 1]])
    check("Binarizer", [np.nan_to_num(x)], threshold=0.5)
    check("Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)
    check("Imputer", [np.array([[1, 2], [2, 3]])], imputed_value_int64s=[7], replaced_value_int64=2)


COLUMNS = {"strings": ["a", "b", "c"], "int64s": [5, -1, 2**40], "floats": [0.5, -2.0, 3.0]}
QUERIES = {
    "strings": np.array([["c", "?"], ["a", ""]], object),
    "int64s": np.array([[2**40, 7], [5, -1]]),
    "floats": f32([[3, 0], [0.5, np.nan]]),
}


@pytest.mark.parametrize("keys", COLUMNS)
@pytest.mark.parametrize("values", COLUMNS)
def test_label_encoder(keys, values):
    attributes = {f"keys_{keys}": COLUMNS[keys], f"values_{values}": COLUMNS[values][::-1]}
    check("LabelEncoder", [QUERIES[keys]], opset=2, **attributes)


@pytest.mark.parametrize("kind", ["strings", "int64s"])
def test_category_encoders(kind):
    check("CategoryMapper", [QUERIES[kind]], cats_strings=COLUMNS["strings"], cats_int64s=COLUMNS["int64s"])
    check("LabelEncoder", [QUERIES[kind]], classes_strings=list("cxyzwa"), default_string="none")
    check("OneHotEncoder", [QUERIES[kind]], **{f"cats_{kind}": COLUMNS[kind]})
    with pytest.raises(strop.Error, match="element 1 is in no category"):
        run_strop(*node("OneHotEncoder", [QUERIES[kind]], zeros=0, **{f"cats_{kind}": COLUMNS[kind]}))


@pytest.mark.parametrize("kind", ["strings", "int64s"])
def test_zip_map(rng, kind):
    check("ZipMap", [rng.random((2, 3), f32)], **{f"classlabels_{kind}": COLUMNS[kind]})


@pytest.mark.parametrize(
    ("op_type", "entries", "attributes"),
    [
        ("DictVectorizer", {"c": 1.5, "z": 2.0, "a": 3.0}, {"string_vocabulary": ["a", "b", "c"]}),
        ("DictVectorizer", {5: 1.5, 1: 2.0}, {"int64_vocabulary": [1, 3, 5]}),
        ("CastMap", {5: 1.5, 1: 2.0}, {"cast_to": "TO_INT64"}),
        ("CastMap", {5: 1.5, 1: 2.0, 9: 3.0}, {"map_form": "SPARSE", "max_map": 7}),
    ],
)
def test_operators_that_read_a_map(op_type, entries, attributes):
    model, _ = node(op_type, [f32(0)], **attributes)
    key = TensorProto.STRING if "string_vocabulary" in attributes else TensorProto.INT64
    model.graph.input[0].type.CopyFrom(
        helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    )
    assert_same(run_strop(model, {"x0": entries}), run_onnxruntime(model, {"x0": entries}))
