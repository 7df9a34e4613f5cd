"""The twin of resnet.lua."""
import torch
from torch import nn

from .inference import inference_step

STAGES = 4


def normalized_convolution(inputs, outputs, kernel, stride):
    norm = nn.BatchNorm2d(outputs)
    for values, low, high in (norm.running_var, 0.1, 0.5), (norm.weight, 0.5, 1.5):
        nn.init.uniform_(values, low, high)
    for values in norm.running_mean, norm.bias:
        nn.init.normal_(values, std=0.1)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), norm)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = normalized_convolution(inputs, outputs, 3, stride)
        self.second = normalized_convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else normalized_convolution(inputs, outputs, 1, stride)

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, shape):
        super().__init__()
        width = shape.width
        self.stem = nn.Sequential(normalized_convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(Block(width, width, 1), Block(width, width, 1))
        for _ in range(1, STAGES):
            self.blocks.extend([Block(width, 2 * width, 2), Block(2 * width, 2 * width, 1)])
            width *= 2
        self.head = nn.Linear(width, shape.classes)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


def make_step(shape, prepare):
    images = torch.randn(shape.batch, 3, shape.side, shape.side).to(memory_format=torch.channels_last)
    return inference_step(ResNet(shape).to(memory_format=torch.channels_last), prepare, images)
