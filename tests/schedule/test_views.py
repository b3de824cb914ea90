"""What the views of a schedule show."""

from scheduling import matmul, window


def test_a_block_shows_how_its_loops_move_its_accesses():
    sch = matmul(8, 16, 32, relu=True)
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i, *sch.split(j, [None, 4]))
    product, relu = sch.blocks
    assert [read.strides for read in product.accesses] == [[1, 32, 0, 0], [16, 0, 4, 1]]
    assert product.write.strides == [0, 16, 4, 1]
    assert product.accesses[1].slopes == [{2: 1}, {1: 1}]
    assert (product.shape, product.reduce_shape, product.points) == ((8, 16), (32,), 4096)
    assert (product.consumers, relu.producers) == ([relu], [product])
    assert relu.operations == {("max", "float32"): 1}
    assert relu.accesses[0].is_pointwise and not product.accesses[0].is_pointwise


def test_a_view_keeps_what_it_showed_and_records_nothing():
    sch = window(16, taps=3)
    producer, consumer = sch.blocks
    region = producer.region(0)
    assert (region.shape, region.window, len(sch.trace)) == ((3,), (0, 3, 1), 0)
    sch.compute_at(sch.get_block(producer), sch.get_loops("C")[0])
    assert (producer.depth, sch.find(producer).depth) == (0, 1)
    assert sch.find(producer).region() == region
    assert sch.find(consumer).loops[0].blocks == [producer, consumer]
    sch.compute_inline("B")
    assert sch.find(producer) is None
