"""What Caffe's layers compute, stated as plain loops that share nothing with the reader."""

import itertools
import math

import numpy as np

FLT_MAX = np.finfo(np.float32).max


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def at_axis(operand, axis, x):
    return operand.reshape((1,) * axis + operand.shape + (1,) * (x.ndim - axis - operand.ndim))


def patches(x, kernel, stride=1, pad=0, dilation=1):
    """(N, C, kernel positions, output positions...)"""
    stride, pad, dilation = (np.broadcast_to(value, len(kernel)) for value in (stride, pad, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    sizes = (np.array(x.shape[2:]) - dilation * (np.array(kernel) - 1) - 1) // stride + 1
    starts = (dilation * np.array(tap) for tap in np.ndindex(*kernel))
    return np.stack([x[(..., *map(slice, s, s + stride * (sizes - 1) + 1, stride))] for s in starts], axis=2)


def convolution(x, w, b=None, group=1, **window):
    columns = np.split(patches(x, w.shape[2:], **window), group, axis=1)
    kernels = np.split(w.reshape(*w.shape[:2], -1), group)
    y = np.concatenate(
        [np.einsum("nck...,ock->no...", c, k) for c, k in zip(columns, kernels, strict=True)], 1
    )
    return y if b is None else y + at_axis(b, 1, y)


def deconvolution(x, w, b=None, group=1, stride=1, pad=0, dilation=1):
    stride, pad, dilation = (np.broadcast_to(value, x.ndim - 2) for value in (stride, pad, dilation))
    reach = dilation * (np.array(w.shape[2:]) - 1) + 1
    sizes = stride * (np.array(x.shape[2:]) - 1) + reach
    y = np.zeros((len(x), w.shape[1] * group, *sizes))
    for item, channel, *position in np.ndindex(x.shape):
        first = channel // (x.shape[1] // group) * w.shape[1]
        start = stride * position
        where = (item, slice(first, first + w.shape[1]), *map(slice, start, start + reach, dilation))
        y[where] += x[(item, channel, *position)] * w[channel]
    y = y[(..., *map(slice, pad, sizes - pad))]
    return y if b is None else y + at_axis(b, 1, y)


def pooling(x, method, kernel, stride=1, pad=0, rounding=math.ceil):
    """The pooled values and the mask."""
    kernel, stride, pad = (np.broadcast_to(value, 2) for value in (kernel, stride, pad))
    plane = np.array(x.shape[2:])
    sizes = np.array([rounding(steps) + 1 for steps in (plane + 2 * pad - kernel) / stride])
    if pad.any():
        sizes -= (sizes - 1) * stride >= plane + pad
    y, mask = np.full((*x.shape[:2], *sizes), -FLT_MAX), np.full((*x.shape[:2], *sizes), -1.0)
    for where in np.ndindex(y.shape):
        start = np.array(where[2:]) * stride - pad
        end = np.minimum(start + kernel, plane + pad)
        cells = list(itertools.product(*map(range, np.maximum(start, 0), np.minimum(end, plane))))
        if method == "AVE":
            area = (end - start).prod()
            y[where] = sum(x[where[:2] + cell] for cell in cells) / area if area else np.nan
        elif cells:
            row, column = max(cells, key=lambda cell, image=x[where[:2]]: image[cell])
            y[where], mask[where] = x[(*where[:2], row, column)], row * plane[1] + column
    return y, mask


def spatial_pyramid(x, height, method):
    levels = []
    for bins in 2 ** np.arange(height):
        kernel = -(-np.array(x.shape[2:]) // bins)
        pooled, _ = pooling(x, method, kernel, kernel, (kernel * bins - x.shape[2:] + 1) // 2)
        levels.append(pooled.reshape(len(x), -1))
    return np.concatenate(levels, axis=1)


def unpooling(x, mask, height, width):
    y = np.zeros((*x.shape[:2], height * width))
    for where in np.ndindex(x.shape):
        y[(*where[:2], int(mask[where]))] = x[where]
    return y.reshape(*x.shape[:2], height, width)


def roi_pooling(x, rois, height, width, scale):
    y = np.zeros((len(rois), x.shape[1], height, width))
    for roi, row, column in np.ndindex(len(rois), height, width):
        x0, y0, x1, y1 = (int(math.copysign(abs(v) * scale + 0.5, v)) for v in rois[roi, 1:])
        bins = ((y0, max(y1 - y0 + 1, 1) / height, row), (x0, max(x1 - x0 + 1, 1) / width, column))
        spans = [(first + math.floor(i * size), first + math.ceil((i + 1) * size)) for first, size, i in bins]
        window = x[(int(rois[roi, 0]), ..., *(slice(max(a, 0), max(b, 0)) for a, b in spans))]
        if window.size:
            y[roi, :, row, column] = window.max(axis=(1, 2))
    return y


def interpolation(x, height, width):
    for axis, size in ((2, height), (3, width)):
        known, wanted = np.arange(x.shape[axis]), np.linspace(0, x.shape[axis] - 1, size)
        x = np.apply_along_axis(lambda line, a=wanted, b=known: np.interp(a, b, line), axis, x)
    return x


def lrn_across(x, size, alpha, beta, k):
    sums = [(x[:, max(c - size // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(x.shape[1])]
    return x * (k + alpha / size * np.stack(sums, 1)) ** -beta


def lrn_within(x, size, alpha, beta):
    return x * (1 + alpha / size**2 * patches(x**2, (size, size), pad=size // 2).sum(2)) ** -beta


def batch_norm(x, mean, variance, eps=1e-5):
    return (x - at_axis(mean, 1, x)) / np.sqrt(at_axis(variance, 1, x) + eps)


def mvn(x, axes, eps=1e-9):
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + eps)


def best_indices(x, count, axis):
    """Of equal values, the later comes first."""
    ranked = lambda line: sorted(range(len(line)), key=lambda i: (line[i], i), reverse=True)[:count]  # noqa: E731
    return np.apply_along_axis(ranked, axis, x)


def lstm(x, cont, w_x, bias, w_h, h=0, c=0, static=0):
    """All outputs, the last h and the last c. `static` is the static input after its weights."""
    outputs, zeros = [], np.zeros((x.shape[1], w_h.shape[1]))
    for step, keep in zip(x.reshape(*x.shape[:2], -1), cont[..., None], strict=True):
        i, f, o, g = np.split(step @ w_x.T + bias + static + (keep * h + zeros) @ w_h.T, 4, axis=-1)
        c = sigmoid(f) * keep * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs), h[None], c[None]


def rnn(x, cont, w_x, b_h, w_h, w_o, b_o, h=0, static=0):
    outputs, zeros = [], np.zeros((x.shape[1], len(w_h)))
    for step, keep in zip(x.reshape(*x.shape[:2], -1), cont[..., None], strict=True):
        h = np.tanh(step @ w_x.T + b_h + static + (keep * h + zeros) @ w_h.T)
        outputs.append(np.tanh(h @ w_o.T + b_o))
    return np.stack(outputs), h[None]


def prior_boxes(grid, image, boxes, variances=(0.1,), step=None, offset=0.5, clip=False):
    """`grid`, `image` and `step` are (height, width); `boxes` lists the (width, height) of a cell's boxes."""
    step = step or (image[0] / grid[0], image[1] / grid[1])
    corners = []
    for (row, column), (width, height) in itertools.product(np.ndindex(*grid), boxes):
        x, y = (column + offset) * step[1], (row + offset) * step[0]
        for side in (-0.5, 0.5):
            corners += [(x + side * width) / image[1], (y + side * height) / image[0]]
    return np.array([[np.clip(corners, 0, 1) if clip else corners, np.resize(variances, len(corners))]])


def decoded_box(offsets, prior, code):
    size = prior[2:] - prior[:2]
    if code == "CENTER_SIZE":
        centre, half = (prior[:2] + prior[2:]) / 2 + offsets[:2] * size, np.exp(offsets[2:]) * size / 2
        return np.concatenate([centre - half, centre + half])
    return prior + offsets * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)


def overlap(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if (sides <= 0).any():
        return 0
    return sides.prod() / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - sides.prod())


def detections(
    loc, conf, priors, code, background=0, least=-FLT_MAX, nms=0.3, top_k=None, keep=None, use_variances=True
):
    corners, variances = priors.reshape(2, -1, 4)
    loc, conf = loc.reshape(len(loc), len(corners), -1, 4), conf.reshape(len(loc), len(corners), -1)
    rows = []
    for image in range(len(loc)):
        found = []
        for label in set(range(conf.shape[2])) - {background}:
            scores, kept = conf[image, :, label], []
            for prior in [p for p in np.argsort(-scores, kind="stable") if scores[p] > least][:top_k]:
                offsets = loc[image, prior, label % loc.shape[2]] * (variances[prior] if use_variances else 1)
                box = decoded_box(offsets, corners[prior], code)
                if all(overlap(box, other) <= nms for other in kept):
                    kept.append(box)
                    found.append([image, label, scores[prior], *box])
        rows += sorted(sorted(found, key=lambda row: -row[2])[:keep], key=lambda row: row[1])
    return np.array([[rows or [[image, *[-1] * 6] for image in range(len(loc))]]])


def psroi_pooling(x, rois, depth, bins, scale):
    """The edges are computed in float32, since they are then rounded."""
    y, one = np.zeros((len(rois), depth, bins, bins)), np.float32(1)
    for number, (image, *corners) in enumerate(rois):
        left, top, right, bottom = (np.float32(math.copysign(math.floor(abs(c) + 0.5), c)) for c in corners)

        def span(start, end, index):
            start, end = start * np.float32(scale), (end + one) * np.float32(scale)
            step = max(end - start, np.float32(0.1)) / np.float32(bins)
            first, beyond = (np.float32(n) * step + start for n in (index, index + 1))
            return slice(max(math.floor(first), 0), max(math.ceil(beyond), 0))

        for channel, row, column in np.ndindex(depth, bins, bins):
            plane = x[int(image), (channel * bins + row) * bins + column]
            part = plane[span(top, bottom, row), span(left, right, column)]
            y[number, channel, row, column] = part.mean() if part.size else 0
    return y


def proposals(
    chances, offsets, info, sides, stride=16, base=16, least=16, before=6000, after=300, nms=0.7, small=None
):
    """`sides` are the anchors' widths and heights. A box below `least` is dropped, or gets the score `small`."""
    (height, width, *zoom), candidates = info.ravel(), []
    zoom_y, zoom_x = zoom[0], zoom[0 if small is None else -1]
    for row, column, anchor in np.ndindex(*chances.shape[2:], len(sides)):
        (w, h), (dx, dy, dw, dh) = sides[anchor], offsets[0, 4 * anchor : 4 * anchor + 4, row, column]
        x, y = column * stride + base / 2 + dx * w, row * stride + base / 2 + dy * h
        w, h = w * math.exp(dw), h * math.exp(dh)
        box = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, [width - 1, height - 1] * 2)
        is_large = box[2] - box[0] + 1 >= least * zoom_x and box[3] - box[1] + 1 >= least * zoom_y
        if is_large or small is not None:
            candidates.append((chances[0, len(sides) + anchor, row, column] if is_large else small, box))

    def overlap(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + 1, 0))
        return shared / (np.prod(a[2:] - a[:2] + 1) + np.prod(b[2:] - b[:2] + 1) - shared)

    kept = []
    for score, box in sorted(candidates, key=lambda pair: -pair[0])[:before]:
        if len(kept) < after and all(overlap(box, other) <= nms for _, other in kept):
            kept.append((score, box))
    return np.reshape([[0, *box] for _, box in kept], (-1, 5)), np.array([score for score, _ in kept])
