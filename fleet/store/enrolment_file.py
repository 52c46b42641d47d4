"""Enrolments as a JSON file. It leaves out the names of hosts and runs, since it is meant for others."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from fleet.errors import InputError
from fleet.records import Row

FILE_VERSION = 1
MAX_BYTES = 256 << 20


class _Channel(BaseModel):
    channel: str
    measurements: Annotated[list[list[FiniteFloat]], Field(min_length=1)]


class _Enrolment(BaseModel):
    die_id: str
    label: str
    watch: bool = False
    gpu_uuid: str
    model: str
    sm_count: Annotated[int, Field(gt=0)]
    protocol: str
    source: Literal["measured", "replayed"]
    measured_at: datetime | None = None
    driver: str | None = None
    compiler: str | None = None
    sm_clock_mhz: FiniteFloat | None = None
    template: list[_Channel]

    @model_validator(mode="after")
    def _is_rectangular(self) -> "_Enrolment":
        shapes = {
            (len(each.measurements), len(values)) for each in self.template for values in each.measurements
        }
        if len(shapes) != 1:
            raise ValueError("its measurements differ in number or length")
        return self


class _Version(BaseModel):
    fleet_enrolments: int


class _File(_Version):
    dies: Annotated[list[_Enrolment], Field(min_length=1)]


def unusable(path: Path, why: object) -> InputError:
    return InputError(
        "bad-enrolment", f"Cannot use {path}: {why}.", "Such files come from `fleet dies export`."
    )


def write_enrolments(path: Path, rows: list[Row]) -> None:
    text = _File.model_validate({"fleet_enrolments": FILE_VERSION, "dies": rows}).model_dump_json()
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except OSError as error:
        raise InputError(
            "bad-output", f"Cannot write {path}: {error.strerror}.", "Name a new file."
        ) from None


def read_enrolments(path: Path) -> list[Row]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise unusable(path, f"it is larger than {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        if _Version.model_validate_json(text).fleet_enrolments > FILE_VERSION:
            raise unusable(path, "a newer fleet wrote it")
        return _File.model_validate_json(text).model_dump()["dies"]
    except OSError as error:
        raise unusable(path, error.strerror) from None
    except UnicodeError:
        raise unusable(path, "it is not UTF-8 text") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise unusable(path, f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}") from None
