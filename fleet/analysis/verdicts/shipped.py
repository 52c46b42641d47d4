"""The H200 calibrations. scripts/ship_calibrations.py writes this file from datasets/h200."""

from fleet.analysis.verdicts.calibration import Calibration, Evidence, Rate, Thresholds

SHIPPED: tuple[Calibration, ...] = (
    Calibration(
        model="NVIDIA H200",
        sm_count=132,
        protocol="tuned-1",
        matcher="fused",
        thresholds=Thresholds(
            scales=(0.2839924586286526, 0.7793459127139137, 0.07460862825430148),
            same=2.6939202274244223,
            different=3.9372680246972322,
        ),
        fitted_on=(
            "GPU-cf673d8fe19ab44c",
            "GPU-9f2f4065e96ec728",
            "GPU-56692f0b34e67a36",
            "GPU-8acd917854e6326f",
            "GPU-21e7358f89548eb0",
            "GPU-964e406abe2e50d0",
            "GPU-ed211ed26beaca93",
            "GPU-88158b55a3b1f897",
            "GPU-950c8ba70e7a38d3",
            "GPU-50f6b2ce62f2ebd4",
        ),
        evidence=Evidence(
            dies=16,
            false_match=Rate(value=0.0, low=0.0, high=0.024655401055656334),
            false_non_match=Rate(value=0.0, low=0.0, high=0.17074972298248092),
            inconclusive=Rate(value=0.005128205128205128, low=0.0, high=0.024655401055656334),
            single_boot=True,
            drivers=("580.178.04",),
        ),
    ),
    Calibration(
        model="NVIDIA H200",
        sm_count=132,
        protocol="tuned-1",
        matcher="numerical",
        thresholds=Thresholds(
            scales=(0.0006248267559411783, 0.06983628932891375, 0.0030920351035567464),
            same=0.870759212866217,
            different=4.240232230128328,
        ),
        fitted_on=(
            "GPU-cf673d8fe19ab44c",
            "GPU-9f2f4065e96ec728",
            "GPU-56692f0b34e67a36",
            "GPU-8acd917854e6326f",
            "GPU-21e7358f89548eb0",
            "GPU-964e406abe2e50d0",
            "GPU-ed211ed26beaca93",
            "GPU-88158b55a3b1f897",
            "GPU-950c8ba70e7a38d3",
            "GPU-50f6b2ce62f2ebd4",
        ),
        evidence=Evidence(
            dies=16,
            false_match=Rate(value=0.020512820512820513, low=0.0, high=0.08485143049155143),
            false_non_match=Rate(value=0.0, low=0.0, high=0.17074972298248092),
            inconclusive=Rate(value=0.7115384615384616, low=0.6040625, high=0.8125),
            single_boot=True,
            drivers=("580.178.04",),
        ),
    ),
    Calibration(
        model="NVIDIA H200",
        sm_count=132,
        protocol="published-4096x128-fma15000-n3000",
        matcher="per-sm",
        thresholds=Thresholds(
            scales=(0.0017652411187446665,), same=0.7493970869441958, different=3.7587504853296836
        ),
        fitted_on=(
            "GPU-cf673d8fe19ab44c",
            "GPU-9f2f4065e96ec728",
            "GPU-56692f0b34e67a36",
            "GPU-8acd917854e6326f",
            "GPU-21e7358f89548eb0",
            "GPU-964e406abe2e50d0",
            "GPU-ed211ed26beaca93",
            "GPU-88158b55a3b1f897",
            "GPU-950c8ba70e7a38d3",
            "GPU-50f6b2ce62f2ebd4",
        ),
        evidence=Evidence(
            dies=16,
            false_match=Rate(value=0.001282051282051282, low=0.0, high=0.024655401055656334),
            false_non_match=Rate(value=0.0, low=0.0, high=0.17074972298248092),
            inconclusive=Rate(value=0.5, low=0.3269230769230769, high=0.6666666666666666),
            single_boot=True,
            drivers=("580.178.04",),
        ),
    ),
)
