"""The public networks, as ONNX files in the folder that `TOKITAI_MODELS` names."""

import subprocess
import sys
import tempfile
from pathlib import Path

from results import FOLDER, MODELS

FORMS = {
    "minilm": ("minilm",),
    "resnet18": ("resnet18", "resnet18_torchscript", "resnet18_batchnorm"),
    "distilgpt2": ("distilgpt2", "distilgpt2_torchscript"),
}


def fetched(*networks: str) -> dict[str, Path]:
    """Each form of these. A file appears only once it is whole."""
    MODELS.mkdir(parents=True, exist_ok=True)
    for network in networks:
        if not all((MODELS / f"{form}.onnx").exists() for form in FORMS[network]):
            with tempfile.TemporaryDirectory(dir=MODELS) as scratch:
                export = [sys.executable, FOLDER / "networks_export.py", scratch, "--only", network]
                subprocess.run(export, check=True)
                for file in Path(scratch).iterdir():
                    file.replace(MODELS / file.name)
    return {form: MODELS / f"{form}.onnx" for network in networks for form in FORMS[network]}
