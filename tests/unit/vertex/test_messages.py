"""mypy holds the code against `vertex.messages` and `vertex.rpc`, and this holds those against the protos."""

from collections.abc import Mapping, Sequence
from typing import get_args, get_origin, get_type_hints

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from runtelemetry.vertex import api, messages, rpc

METHODS = [each for each in vars(rpc).values() if isinstance(each, rpc.Method)]
SCALARS = {
    str: (Field.TYPE_STRING, Field.TYPE_ENUM),
    int: (Field.TYPE_INT32, Field.TYPE_INT64, Field.TYPE_ENUM),
    float: (Field.TYPE_DOUBLE,),
    bool: (Field.TYPE_BOOL,),
    bytes: (Field.TYPE_BYTES,),
}


def check_fields(declared, descriptor):
    for name, kind in get_type_hints(declared).items():
        if name != "return":
            check_field(kind, descriptor.fields_by_name[name])


def check_field(kind, field):
    if get_origin(kind) is Mapping:
        assert field.message_type.GetOptions().map_entry or field.message_type.name == "Struct", (
            field.full_name
        )
        return
    assert field.is_repeated == (get_origin(kind) in (Sequence, messages.Repeated)), field.full_name
    (kind,) = get_args(kind) or (kind,)
    if kind in SCALARS:
        assert field.type in SCALARS[kind], field.full_name
    elif issubclass(kind, Message):
        assert field.message_type is kind.DESCRIPTOR, field.full_name
    else:
        check_fields(kind, field.message_type)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_a_request_and_its_reply_have_the_fields_that_are_declared(method):
    check_fields(method.signature, api.request(method).DESCRIPTOR)
    if method.reply:
        check_fields(getattr(messages, method.reply), api._message_class(method.reply).DESCRIPTOR)


def test_the_points_of_a_write_have_the_fields_that_are_declared():
    descriptor = api.request(rpc.write_tensorboard_experiment_data).DESCRIPTOR
    check_fields(messages.WriteTensorboardExperimentDataRequest, descriptor)
    with pytest.raises(KeyError):
        check_fields(messages.Point, descriptor)
