"""Train a tiny detector on the synthetic shapes for a few seconds, and evaluate it periodically.

python examples/train_shapes.py
torchrun --standalone --nproc-per-node 2 examples/train_shapes.py
"""

from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler

import detection_eval as de

SHAPES = Path(__file__).parents[1] / "datasets" / "shapes"
NAMES = ["circle", "square", "triangle"]
STRIDE = 8


def read_split(split):
    """Read a list of (image, target), in the format of a torchvision detection dataset."""
    ground_truth = de.read_ground_truth(SHAPES, split=split)
    labels = np.array([NAMES.index(name) for name in ground_truth.classes.names])[
        ground_truth.label
    ]
    samples = []
    for image_index, image_id in enumerate(ground_truth.images.ids):
        pixels = np.array(Image.open(SHAPES / "JPEGImages" / f"{image_id}.jpg").reduce(2))
        is_in_image = ground_truth.image == image_index
        target = {
            "image_id": image_id,
            "boxes": torch.tensor(ground_truth.boxes[is_in_image], dtype=torch.float32),
            "labels": torch.tensor(labels[is_in_image]),
            "difficult": torch.tensor(ground_truth.difficult[is_in_image]),
        }
        samples.append((torch.tensor(pixels).permute(2, 0, 1) / 128 - 1, target))
    return samples


def collate_samples(samples):
    images, targets = zip(*samples, strict=True)
    return torch.stack(images), targets


def create_model():
    """Create a CNN that predicts class logits, a center offset and a log size per grid cell."""
    layers = []
    for inputs, outputs, stride in [(3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 32, 1)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    head = nn.Conv2d(32, len(NAMES) + 4, 3, padding=1)
    nn.init.constant_(head.bias[: len(NAMES)], -4)
    return nn.Sequential(*layers, head)


def compute_loss(output, targets):
    logits, regression = output.split([len(NAMES), 4], dim=1)
    image = torch.cat([torch.full_like(t["labels"], k) for k, t in enumerate(targets)])
    labels, boxes = (torch.cat([t[key] for t in targets]) for key in ("labels", "boxes"))
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2 / STRIDE, boxes[:, 2:] - boxes[:, :2]
    x, y = centers.long().T
    heatmaps = torch.zeros_like(logits)
    heatmaps[image, labels, y, x] = 1
    expected = torch.cat([centers % 1, (sizes / STRIDE).log()], dim=1)
    loss = functional.binary_cross_entropy_with_logits(logits, heatmaps, reduction="sum")
    return (loss + (regression[image, :, y, x] - expected).abs().sum()) / len(targets)


def decode_detections(output):
    """Decode the local maxima of one image's heatmaps into detections."""
    logits, regression = output.split([len(NAMES), 4])
    labels, y, x = torch.where(logits == functional.max_pool2d(logits, 3, 1, 1))
    offsets, sizes = regression[:, y, x].T.split(2, dim=1)
    centers, half_sizes = torch.stack([x, y], dim=1) + offsets, sizes.exp() / 2
    boxes = torch.cat([centers - half_sizes, centers + half_sizes], dim=1) * STRIDE
    return {"boxes": boxes, "scores": logits[labels, y, x].sigmoid(), "labels": labels}


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = training_model = create_model()
    rank, world_size = 0, 1
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        rank, world_size = dist.get_rank(), dist.get_world_size()
        training_model = nn.parallel.DistributedDataParallel(model)
    train, test = (
        DataLoader(
            samples,
            8,
            sampler=DistributedSampler(samples, world_size, rank),
            collate_fn=collate_samples,
        )
        for samples in map(read_split, ("train", "test"))
    )
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    evaluator = de.Evaluator("voc2012", names=NAMES)

    for epoch in range(1, 31):
        model.train()
        train.sampler.set_epoch(epoch)
        for images, targets in train:
            optimizer.zero_grad()
            compute_loss(training_model(images), targets).backward()
            optimizer.step()
        if epoch % 5:
            continue
        model.eval()
        evaluator.reset()
        with torch.inference_mode():
            for images, targets in test:
                evaluator.update([decode_detections(output) for output in model(images)], targets)
        result = evaluator.compute()  # Every rank calls it, and gets the global result.
        if rank == 0:
            print(f"epoch {epoch:2}: mAP {result.map:.3f} on {result.images} images")

    if world_size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
