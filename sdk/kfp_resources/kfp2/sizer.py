from kfp_resources.programs.sizing_step import FORMULAS_INPUT as ORDER
from kfp_resources.programs.sizing_step import TaskFormulas as Order
from kfp_resources.programs.sizing_step import as_text, is_resource

__all__ = ["ORDER", "Order", "as_text", "is_resource"]
