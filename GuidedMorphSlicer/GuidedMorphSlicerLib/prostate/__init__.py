"""MRI targets on the ultrasound: the nodes that go into such a result, and those that come out."""
