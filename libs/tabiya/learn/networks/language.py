"""A Hugging Face causal language model as a state model's trunk."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from tabiya.core.errors import UserError
from tabiya.core.programs import install_command
from tabiya.learn.networks.transformer import compute_dtype, normalise

# These can name code to fetch and run, or differ between two copies of one model.
_DROPPED = ("_", "auto_map", "quantization_config", "transformers_version")


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    try:
        import transformers
    except ModuleNotFoundError:
        raise UserError(f'"{name}" needs transformers. Run: {install_command("hf")}') from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, TypeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f'Cannot load the language model "{name}": {cause} Give model.language_model the name '
            "or folder of a causal one with safetensors weights, such as distilbert/distilgpt2."
        ) from None


def _plain_data(config: dict[str, Any]) -> dict[str, Any]:
    return {
        str(key): _plain_data(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith(_DROPPED) and not str(key).endswith("_implementation")
    }


def read_architecture(name: str) -> dict[str, Any]:
    """It is kept with a run's settings, so that a checkpoint opens without the hub."""
    with _transformers(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        return _plain_data(config.to_diff_dict())


class LanguageTrunk(nn.Module):
    """[B, T, F] -> [B, T, width]. The first features are one-hot over the characters `symbols`."""

    def __init__(self, name: str, architecture: dict[str, Any], features: int, symbols: str):
        super().__init__()
        self.name, self.symbols = name, symbols
        with _transformers(name) as transformers:
            config = transformers.AutoConfig.for_model(**_plain_data(architecture))
            self.model = transformers.AutoModel.from_config(
                config, trust_remote_code=False, dtype=torch.float32
            )
        self.width = self.model.get_input_embeddings().embedding_dim
        self.model.set_input_embeddings(None)  # nearly all of its words would go unused
        self.embed = nn.Linear(features, self.width, bias=False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # dropout would make a resumed run differ

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.embed(features).float()
        hidden = self.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        return normalise(hidden).to(compute_dtype(hidden))

    @torch.no_grad()
    def load_pretrained(self) -> None:
        with _transformers(self.name) as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.name, trust_remote_code=False
            )
            source = transformers.AutoModel.from_pretrained(
                self.name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
            self.model.load_state_dict(source.state_dict(), strict=False)
            words = [tokenizer.encode(each, add_special_tokens=False)[-1] for each in self.symbols]
            self.embed.weight.zero_()
            self.embed.weight[:, : len(words)] = source.get_input_embeddings()(
                torch.tensor(words)
            ).T
            # Two texts that differ only at their end. Some encoders pass for causal by their type.
            first, second = self(torch.eye(self.embed.in_features)[torch.tensor([[0, 1], [0, 2]])])
            if not torch.allclose(first[0], second[0], atol=1e-3):
                raise ValueError("its tokens see later ones.")


def load_language_models(module: nn.Module) -> None:
    """At the start of a run. Later, the weights are the checkpoint's."""
    for part in list(module.modules()):
        if isinstance(part, LanguageTrunk):
            part.load_pretrained()
