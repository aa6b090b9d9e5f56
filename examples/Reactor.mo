model Reactor "The exothermic reactor of reactor.py. docs/plants.md makes an FMU of it"
  parameter Real ua = 1 "The share of the cooling that fouling has left";
  input Real coolant(unit = "K", start = 299);
  input Real feed_kelvin(unit = "K", start = 350);
  output Real concentration(unit = "mol/l", start = 0.88, fixed = true);
  output Real kelvin(unit = "K", start = 324.2, fixed = true);
protected
  Real reaction = 7.2e10 * exp(-8750 / kelvin) * concentration;
equation
  60 * der(concentration) = 1 - concentration - reaction;
  60 * der(kelvin) = feed_kelvin - kelvin + reaction * 5e4 / 239 + ua * 5e4 / 23900 * (coolant - kelvin);
  assert(kelvin < 345, "The reactor has tripped");
end Reactor;
