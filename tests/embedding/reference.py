"""The embedding operations in plain NumPy, a lookup at a time and in float64. It calls nothing of Tenon's."""

import numpy as np


def batch_sizes(bags, features):
    """Of the shape (features, ranks)."""
    if bags.batch_sizes is None:
        return np.full((features, 1), (len(bags.offsets) - 1) // features)
    return np.array(bags.batch_sizes).reshape(features, -1)


def check(rows, bags, allow_padding=True):
    """The repaired indices and offsets, and the status."""
    tables = bags.feature_tables or range(len(rows))
    features = np.repeat(np.arange(len(tables)), batch_sizes(bags, len(tables)).sum(1))
    indices, offsets, faults = np.array(bags.indices), np.array(bags.offsets), []
    for position, offset in enumerate(offsets.tolist()):
        offsets[position] = max(offsets[position - 1] if position else 0, min(offset, len(indices)))
        if position == len(features) and not allow_padding:
            offsets[position] = len(indices)
        if offsets[position] != offset:
            faults.append((1, features[max(position - 1, 0)], position))
    for bag, feature in enumerate(features):
        for position in range(offsets[bag], offsets[bag + 1]):
            if not -1 <= indices[position] < rows[tables[feature]]:
                indices[position] = -1 if bags.bounds == "skip" else 0
                faults.append((2, feature, position))
    if not faults or bags.bounds == "repair_silently":
        return indices, offsets, [0, 0, -1, -1, -1, 0]
    kind, feature, position = faults[0]
    return indices, offsets, [kind, len(faults), feature, tables[feature], position, bags.bounds == "refuse"]


def numbers(table):
    if not hasattr(table, "bits"):
        return np.asarray(table).astype(np.float64)
    data = np.asarray(table.data)
    scale, bias = data[:, :4].copy().view(np.float16).astype(np.float64).T[:, :, None]
    digits = np.unpackbits(data[:, 4:], axis=1, bitorder="little").reshape(len(data), -1, table.bits)
    return scale * (digits @ 2.0 ** np.arange(table.bits)) + bias


def terms(tables, bags):
    """The output's shape, the status, and for each lookup: position, table, row, flat output slice, share, weight."""
    indices, offsets, status = check([len(it) for it in tables], bags)
    feature_tables = bags.feature_tables or range(len(tables))
    widths, sizes = [tables[it].shape[1] for it in feature_tables], batch_sizes(bags, len(feature_tables))
    if bags.batch_sizes is None:
        shape = (sizes[0, 0], sum(widths))
        starts = [sample * shape[1] + sum(widths[:it]) for it in range(len(widths)) for sample in range(shape[0])]
    else:
        blocks = (sizes.T * widths).ravel()
        shape, firsts = (blocks.sum(),), (blocks.cumsum() - blocks).reshape(sizes.T.shape).T
        starts = [firsts[at] + sample * widths[at[0]] for at, size in np.ndenumerate(sizes) for sample in range(size)]
    found = []
    for bag, feature in enumerate(np.repeat(np.arange(len(widths)), sizes.sum(1))):
        for position in range(offsets[bag], offsets[bag + 1]):
            start = position * widths[0] if bags.pooling == "none" else starts[bag]
            share = 1 / (offsets[bag + 1] - offsets[bag]) if bags.pooling == "mean" else 1
            weight = 1 if bags.weights is None else float(bags.weights[position])
            if indices[position] != -1 and not status[5]:
                place = slice(start, start + widths[feature])
                found.append((position, feature_tables[feature], indices[position], place, share, weight))
    return (len(indices), widths[0]) if bags.pooling == "none" else shape, status, found


def lookup(tables, bags):
    tables = [numbers(it) for it in tables]
    shape, status, found = terms(tables, bags)
    output = np.zeros(shape).ravel()
    for _, table, row, place, share, weight in found:
        output[place] += share * weight * tables[table][row]
    return output.reshape(shape), status


def gradients(tables, bags, gradient):
    """Those of the tables and of the weights, and the pairs of a table and a row that were looked up."""
    tables, gradient = [numbers(it) for it in tables], np.asarray(gradient, np.float64).ravel()
    for_tables, for_weights, touched = [np.zeros_like(it) for it in tables], np.zeros(len(bags.indices)), set()
    for position, table, row, place, share, weight in terms(tables, bags)[2]:
        for_tables[table][row] += share * weight * gradient[place]
        for_weights[position] = share * tables[table][row] @ gradient[place]
        touched.add((table, row))
    return for_tables, for_weights, touched


def update(optimizer, tables, state, bags, gradient):
    """The tables, and for each moment that of each table."""
    slopes, _, touched = gradients(tables, bags, gradient)
    tables, moments = [numbers(it) for it in tables], [[numbers(it) for it in group] for group in state.moments]
    rate, decay, rule, step = optimizer.learning_rate, optimizer.weight_decay, type(optimizer).__name__, state.step + 1
    for table, row in touched:
        w, g = tables[table][row], slopes[table][row]
        h = g + decay * w if optimizer.decay_mode == "l2" else g
        if rule == "SGD":
            change = h
        elif rule == "Adam":
            m = moments[0][table][row] = optimizer.beta1 * moments[0][table][row] + (1 - optimizer.beta1) * h
            v = moments[1][table][row] = optimizer.beta2 * moments[1][table][row] + (1 - optimizer.beta2) * h**2
            change = m / (1 - optimizer.beta1**step) / (np.sqrt(v / (1 - optimizer.beta2**step)) + optimizer.epsilon)
        else:
            moments[0][table][row] += np.mean(h**2) if rule == "RowwiseAdagrad" else h**2
            change = h / (np.sqrt(moments[0][table][row]) + optimizer.epsilon)
        w = w - rate * change - (rate * decay * w if optimizer.decay_mode == "decoupled" else 0)
        norm = np.linalg.norm(w)
        tables[table][row] = w * optimizer.max_norm / norm if 0 < optimizer.max_norm < norm else w
    return tables, moments
