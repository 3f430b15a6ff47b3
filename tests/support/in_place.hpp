// A fusion's case, run so that the result lands on the input: y on a copy of x, and dx on a copy of dy.
#pragma once

#include <canon/testing/fusion_cases.hpp>

template <class Case>
struct InPlace {
  Case spec;

  /// The copy of x is the second half of the scratch, and that of dy is in dx.
  canon::testing::Shapes shapes() const {
    canon::testing::Shapes shapes = spec.shapes();
    shapes.inputs[3].rows *= 2;
    return shapes;
  }

  template <class T>
  void forward(const auto& run, const canon::testing::Operands<T>& given) const {
    canon::testing::Operands<T> moved = with_half_of_scratch(given);
    moved.in[0] = given.in[3].row_range(given.y.rows, given.y.rows);
    moved.y = moved.in[0].columns(0, given.y.cols);
    run(canon::op::Add<T>{.a = given.in[0], .y = moved.in[0]});
    spec.forward(run, moved);
    run(canon::op::Add<T>{.a = moved.y, .y = given.y});
  }

  template <class T>
  void backward(const auto& run, const canon::testing::Operands<T>& given) const {
    canon::testing::Operands<T> moved = with_half_of_scratch(given);
    moved.dy = given.gradient[0].columns(0, given.dy.cols);
    run(canon::op::Add<T>{.a = given.dy, .y = moved.dy});
    spec.backward(run, moved);
  }

 private:
  template <class T>
  static canon::testing::Operands<T> with_half_of_scratch(canon::testing::Operands<T> operands) {
    operands.in[3].rows = operands.gradient[3].rows = operands.y.rows;
    return operands;
  }
};
