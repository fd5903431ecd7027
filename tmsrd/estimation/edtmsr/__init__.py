"""The paper's EDTMSR: the LR matrix in, the fine matrix out."""
