import torch

from inl_scale.inference.evaluation import Evaluator
from tests import oracle
from tests.training.test_mathematics import Case, close


def test_it_trains_as_an_mlp_and_predicts_smoothed(tmp_path):
    case = Case(tmp_path, "weighted", backbone="smoothed", method="erm")
    entry, head = case.model.backbone.entry, case.model.head_output
    hidden = case.x @ entry.weight + entry.bias
    close(case.model.train()(case.batch([5, 0, 1])), (hidden.relu() @ head.weight + head.bias)[[5, 0, 1]])
    smoothed = oracle.mean_matrix(case.a + torch.eye(54)).matrix_power(10) @ hidden
    expected = (smoothed.relu() @ head.weight + head.bias).sigmoid()[case.store.labelled("train")]
    close(torch.from_numpy(Evaluator(case.store).predictions(case.model, "train")), expected)
