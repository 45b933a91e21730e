"""What a family is to compute on, and how builds are ranked for that."""

from dataclasses import replace
from itertools import pairwise

import pytest
from support.builds import APPLE, IRIS, amd, build, computer, nvidia
from support.repository import CATALOG

from smartinstall import NoBuildError
from smartinstall._builds.policy import DevicePolicy, Score, device_policy
from smartinstall._builds.user_requirements import FamilyRequest
from smartinstall._machine.model import HostHints, Target
from smartinstall._model.causes import Cause
from smartinstall._model.variant import Variant

PASCAL, HOPPER, BLACKWELL = nvidia("6.1"), nvidia("9.0"), nvidia("12.0")
RADEON, RADEON_INSIDE = amd("gfx1100"), amd("gfx1151")
CPU_BUILD = build("cpu")
CU126 = build("cu126", "6.0 8.0 9.0")
CU130 = build("cu130", "8.0 9.0 12.0")
ROCM = build("rocm7.2", "gfx1100 gfx1151")
PUBLISHED = [CPU_BUILD, CU130, CU126, ROCM]


def target(*gpus, variant=None, **details):
    return Target(machine=computer(*gpus, driver="580.95.05"), variant=variant and Variant.parse(variant), **details)


def wrote(variant):
    return FamilyRequest(variants={Variant.parse(variant): "the request"})


def policy_for(target, request=None, *, family="torch", installed=(), published=PUBLISHED):
    return device_policy(target, CATALOG.families[family], request or FamilyRequest(), installed, lambda: published)


# Deciding the policy


@pytest.mark.parametrize(
    ("gpus", "to_drive", "max_gpus"),
    [
        pytest.param([], [], 0, id="no GPU"),
        pytest.param([HOPPER], [HOPPER], 1, id="one GPU"),
        pytest.param([PASCAL, HOPPER], [PASCAL, HOPPER], 2, id="one build drives both"),
        pytest.param([PASCAL, BLACKWELL], [PASCAL, BLACKWELL], 1, id="no build drives both"),
        pytest.param([RADEON, HOPPER], [HOPPER], 1, id="NVIDIA before AMD"),
        pytest.param([RADEON_INSIDE, RADEON], [RADEON], 1, id="discrete before integrated"),
        pytest.param([nvidia("3.5"), RADEON], [RADEON], 1, id="the first vendor that has a build"),
        pytest.param([nvidia("3.5")], [], 0, id="no build drives it"),
    ],
)
def test_the_gpus_to_drive(gpus, to_drive, max_gpus):
    policy = policy_for(target(*gpus))
    assert (list(policy.gpus), policy.max_gpus) == (to_drive, max_gpus)
    assert policy.wants_gpu == bool(to_drive)


@pytest.mark.parametrize(
    ("where", "request_"),
    [
        pytest.param(target(HOPPER), FamilyRequest(on_cpu=True), id="--on-cpu"),
        pytest.param(target(variant="cpu"), FamilyRequest(), id="--machine cpu"),
        pytest.param(target(HOPPER), wrote("cpu"), id="+cpu"),
    ],
)
def test_the_user_can_ask_for_the_cpu(where, request_):
    policy = policy_for(where, request_)
    assert policy.asked_for_cpu
    assert not policy.wants_gpu


def test_a_named_gpu_overrules_a_cpu_label():
    assert policy_for(target(HOPPER, gpu_named=True), wrote("cpu")).gpus == (HOPPER,)


def test_a_cpu_label_does_not_give_up_a_macs_gpu():
    mac = Target(machine=computer(APPLE, os="macos"))
    assert policy_for(mac, wrote("cpu"), published=[build("cpu", "apple")]).gpus == (APPLE,)


@pytest.mark.parametrize(
    ("where", "request_", "variant"),
    [
        pytest.param(target(), FamilyRequest(), CU126.variant, id="it keeps its variant"),
        pytest.param(target(RADEON_INSIDE), FamilyRequest(), CU126.variant, id="integrated graphics do not count"),
        pytest.param(target(), wrote("cu130"), CU130.variant, id="a written variant replaces it"),
        pytest.param(target(declared=True), FamilyRequest(), None, id="a declared machine really has no GPU"),
    ],
)
def test_an_installed_gpu_build_with_no_gpu_in_sight(where, request_, variant):
    assert policy_for(where, request_, installed=[CU126]).variant == variant


@pytest.mark.parametrize(("family", "is_warned_of"), [("torch", True), ("xgboost", False)])
def test_a_kept_gpu_build_is_no_cause_for_a_warning_where_it_is_the_usual_one(family, is_warned_of):
    assert bool(policy_for(target(), family=family, installed=[CU126]).notice) == is_warned_of


@pytest.mark.parametrize(
    ("family", "published", "variant"),
    [
        pytest.param("torch", [], CU126.variant, id="torch should have every variant"),
        pytest.param("jax", [build("cu12")], CU126.variant, id="a build of that major"),
        pytest.param("jax", [build("cu13")], None, id="nothing near it"),
    ],
)
def test_the_targets_variant_counts_where_the_family_has_it(family, published, variant):
    assert policy_for(target(variant="cu126", declared=True), family=family, published=published).variant == variant


def test_a_written_gpu_variant_is_kept_only_in_a_container():
    assert policy_for(target(), wrote("cu126")).variant is None
    in_container = policy_for(target(hints=HostHints(container=True)), wrote("cu126"))
    assert in_container.variant == CU126.variant
    assert in_container.notice


def test_a_container_that_is_in_use_hears_nothing_of_images():
    assert not policy_for(target(hints=HostHints(container=True, is_in_use=True))).notice


def test_a_container_with_no_gpu_gets_the_cpu_and_a_notice():
    policy = policy_for(target(hints=HostHints(container=True)))
    assert not policy.wants_gpu
    assert policy.notice


def test_a_login_node_is_refused_unless_the_cpu_will_do():
    login_node = target(hints=HostHints(scheduler="sbatch"))
    with pytest.raises(NoBuildError, match="sbatch"):
        policy_for(login_node)
    assert not policy_for(login_node, installed=[CPU_BUILD]).wants_gpu
    assert not policy_for(login_node, family="onnxruntime").wants_gpu


@pytest.mark.parametrize(
    ("family", "request_", "allowed"),
    [
        ("torch", FamilyRequest(), False),
        ("onnxruntime", FamilyRequest(), True),
        ("onnxruntime", FamilyRequest(require_gpu=True), False),
        ("onnxruntime", wrote("cu12"), False),
    ],
)
def test_only_a_mostly_cpu_family_may_fall_back_to_the_cpu(family, request_, allowed):
    assert policy_for(target(HOPPER), request_, family=family).allow_cpu_fallback == allowed


@pytest.mark.parametrize(
    ("where", "installed", "gpus"),
    [
        pytest.param(target(HOPPER), [CU126], (HOPPER,), id="the installed build drives every GPU"),
        pytest.param(target(IRIS), [], (), id="a laptop's Intel graphics"),
    ],
)
def test_no_index_is_asked_where_the_answer_is_plain(where, installed, gpus):
    def published():
        pytest.fail("an index was asked")

    assert device_policy(where, CATALOG.families["torch"], FamilyRequest(), installed, published).gpus == gpus


# Judging builds by it


def test_a_build_scores_by_the_gpus_that_it_drives():
    policy = policy_for(target(PASCAL, HOPPER))
    assert policy.score(CU126) == Score(gpus=2)
    assert policy.score(CU130) == Score(gpus=1)
    assert policy.score(CPU_BUILD) == Score(gpus=0)
    assert policy.score(ROCM) == Score(gpus=0, has_device=False)


def test_the_variant_ranks_first_then_the_nearest_minor_then_the_older():
    policy = DevicePolicy(machine=computer(), variant=Variant.parse("cu126"))
    best_first = ["cu126", "cu124", "cu128", "cu129", "cpu", "cu130"]
    for better, worse in pairwise(best_first):
        assert policy.score(build(better)) > policy.score(build(worse))
    assert [name for name in best_first if policy.is_best(build(name))] == ["cu126"]


def test_what_an_attempt_accepts():
    def accepted(policy, best_only):
        return [each for each in PUBLISHED if policy.accepts(each, best_only=best_only)]

    policy = policy_for(target(PASCAL, HOPPER))
    assert accepted(policy, best_only=True) == [CU126]
    assert accepted(policy, best_only=False) == [CU130, CU126]
    assert accepted(replace(policy, allow_cpu_fallback=True), best_only=False) == PUBLISHED
    assert accepted(policy_for(target()), best_only=True) == PUBLISHED


@pytest.mark.parametrize(
    ("where", "loser", "cause"),
    [
        (target(PASCAL, HOPPER), CU130, Cause.GPU_ARCH_UNSUPPORTED),
        (target(HOPPER), CPU_BUILD, Cause.CPU_BUILD_ON_GPU_MACHINE),
        (Target(machine=computer(HOPPER, driver="418.39")), CU126, Cause.DRIVER_TOO_OLD),
        (target(variant="cu126"), CU130, Cause.REQUEST),
        (target(), CU130, Cause.REQUEST),
    ],
)
def test_why_a_build_is_not_the_best(where, loser, cause):
    assert policy_for(where).why_not_best(loser).cause is cause


def test_the_toolkit_is_assumed_on_a_machine_that_is_only_named():
    loads_toolkit = build("cu126", "9.0", toolkit="==12.*")
    assert policy_for(target(HOPPER)).incompatibility(loads_toolkit, HOPPER).cause is Cause.MISSING_CUDA_LIBRARY
    assert policy_for(target(HOPPER, gpu_named=True)).incompatibility(loads_toolkit, HOPPER) is None


@pytest.mark.parametrize(
    ("gpu", "details", "best_first"),
    [
        pytest.param(
            nvidia("8.0"),
            {"driver": "550.144.03"},
            [build(name, "8.0") for name in ("cu124", "cu121", "cu126", "cu128", "cu118")],
            id="the driver's level, then below it, then above it, then another major",
        ),
        pytest.param(
            nvidia("8.9"),
            {"driver": "515.65.01"},
            [build("cu118", "8.6"), build("cu117", "8.6")],
            id="a build with no warning before the driver's level",
        ),
        pytest.param(
            nvidia("8.0"),
            {"driver": "575.57.08", "cuda_toolkit": "12.1"},
            [build(name, "8.0", toolkit="==12.*") for name in ("cu121", "cu128")],
            id="the system's toolkit, for builds that load it",
        ),
        pytest.param(
            RADEON,
            {},
            [build("rocm7.2", "gfx1100"), build("rocm6.4", "gfx1100"), build("directml")],
            id="the newest ROCm, and DirectML last",
        ),
    ],
)
def test_the_order_of_builds_that_score_the_same(gpu, details, best_first):
    policy = DevicePolicy(machine=computer(gpu, **details), gpus=(gpu,), max_gpus=1)
    assert all(policy.is_best(each) for each in best_first)
    for better, worse in pairwise(best_first):
        assert policy.sort_key(better) < policy.sort_key(worse)
