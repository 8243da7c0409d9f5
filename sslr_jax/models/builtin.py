"""The built-in models, registered as a plug-in's would be."""

from sslr_jax.errors import SslrError
from sslr_jax.models.architecture import Architecture, InputSpec
from sslr_jax.models.mlp_gru import MlpGru
from sslr_jax.models.signnet import STREAMS, SignNet
from sslr_jax.models.spoter import Spoter
from sslr_jax.options import SettingValue
from sslr_jax.registry import register_model
from sslr_jax.settings import InitSettings


@register_model("signnet")
class SignNetArchitecture(Architecture):
    """Our model, with one stream for handshapes and one for locations."""

    reads_hand_features = True
    has_cosine_head = True

    def build_module(self, input_spec: InputSpec, class_count: int) -> SignNet:
        settings = self.settings
        return SignNet(
            class_count=class_count,
            width=settings.width,
            hidden_width=settings.hidden,
            depth=settings.depth,
            head_count=settings.heads,
            dropout_rate=settings.dropout,
            logit_scale=settings.logit_scale,
            dtype=self.dtype,
        )

    def validate(self, input_spec: InputSpec) -> None:
        super().validate(input_spec)
        settings = self.settings
        if settings.width < 2:
            raise SslrError(f"model.width is {settings.width}, expected at least 2.")
        if settings.hidden < settings.heads:
            raise SslrError(f"model.hidden is {settings.hidden}, expected at least model.heads, {settings.heads}.")
        if input_spec.max_frame_count % 2:
            raise SslrError(f"input.frames is {input_spec.max_frame_count}, expected an even number.")

    def uses_fine_tuning(self, init: InitSettings) -> bool:
        return bool(init.checkpoint) and init.gentle and set(STREAMS) <= set(init.parts or STREAMS)


@register_model("spoter")
class SpoterArchitecture(Architecture):
    """The transformer of the SSLR paper."""

    def build_module(self, input_spec: InputSpec, class_count: int) -> Spoter:
        settings = self.settings
        return Spoter(
            class_count=class_count,
            depth=settings.depth,
            head_count=settings.heads,
            hidden_width=settings.hidden,
            dropout_rate=settings.dropout,
            max_frames=input_spec.max_frame_count,
            dtype=self.dtype,
        )

    def validate(self, input_spec: InputSpec) -> None:
        if input_spec.feature_width % self.settings.heads:
            raise SslrError(
                f"model.heads is {self.settings.heads}, expected a divisor of the input's width, "
                f"{input_spec.feature_width}."
            )

    def get_defaults(self, input_spec: InputSpec) -> dict[str, SettingValue]:
        """Returns the paper's nine heads, or else the largest smaller number that divides the input's width."""
        head_count = max(count for count in range(1, Spoter.head_count + 1) if input_spec.feature_width % count == 0)
        return {"heads": head_count, "precision": "float32"}


@register_model("mlp_gru")
class MlpGruArchitecture(Architecture):
    """The MLP-GRU of the transfer paper."""

    is_recurrent = True

    def build_module(self, input_spec: InputSpec, class_count: int) -> MlpGru:
        return MlpGru(class_count, self.settings.width, self.settings.hidden, self.dtype)

    def get_defaults(self, input_spec: InputSpec) -> dict[str, SettingValue]:
        return {"precision": "float32"}  # bfloat16 would round raw coordinates to several pixels
