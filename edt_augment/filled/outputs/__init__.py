"""The forms in which edt-fill writes a data set: always the one that it read."""

from edt_augment.data import ImageSource
from edt_augment.data.annotations.coco import CocoFile
from edt_augment.data.annotations.masks import MaskFolder
from edt_augment.data.annotations.yolo import YoloFolder
from edt_augment.filled.outputs.coco import CocoOutput
from edt_augment.filled.outputs.folders import MaskOutput, YoloOutput
from edt_augment.filled.outputs.manifest import ManifestOutput

_OUTPUTS: dict[type, type[ManifestOutput]] = {
    CocoFile: CocoOutput,
    YoloFolder: YoloOutput,
    MaskFolder: MaskOutput,
}


def output_for(source: ImageSource) -> type[ManifestOutput]:
    return _OUTPUTS.get(type(source.annotations), ManifestOutput)
