import pytest
from support.clones import write_files

from smartinstall._checkout.files import Checkout
from smartinstall._operations.set_up.survey import Survey


@pytest.fixture
def survey(tmp_path):
    return lambda files, **options: Survey.read(Checkout(write_files(tmp_path, files)), **options)
